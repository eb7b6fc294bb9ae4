"""A male pelvis, in LPS millimetres from the usual place of the prostate's centre."""

import numpy as np

from interfraction.imaging.grid import Array
from interfraction.simulation.canvas import FAT_HU, GUT, MUSCLE_HU, Anatomy, Canvas, Solid, ellipsoid, tube


def paint_pelvis(canvas: Canvas) -> Anatomy:
    vary = canvas.random.uniform
    fat = vary(0, 1)  # how much of it lies under the skin and between the organs
    width, depth = 162 + 24 * fat, 102 + 18 * fat
    trunk = ellipsoid((0, 6 - 6 * fat, 0), (width, depth, 900), power=vary(2.5, 3.2))
    belly = ellipsoid((0, -20, 110), (width - 30, 84 + 26 * fat, 130))
    canvas.paint(trunk + belly, FAT_HU + vary(-12, 12), "BODY", (2, 20))
    for side in (1, -1):
        _paint_muscles(canvas, side, 1.25 - 0.27 * fat + vary(-0.06, 0.06))
    prostate = canvas.random.normal((0, 0, 0), (2, 4.5, 6)).clip(-10, 10)
    radii = np.array([23, 19, 21]) * vary(0.8, 1.3) * vary(0.9, 1.1, 3)
    _paint_bowel(canvas, fat)
    _paint_floor(canvas, prostate, radii)
    _paint_rectum(canvas, prostate, radii, fat)
    _paint_bladder(canvas, prostate, radii, fat)
    _paint_prostate(canvas, prostate, radii)
    for side, name in ((1, "Femur_Head_L"), (-1, "Femur_Head_R")):
        _paint_hip(canvas, side, name)
    back = vary(-6, 8)
    spine = np.array([(0, 68, 4), (0, 84, 30), (0, 90, 62), (0, 72, 98), (0, 44, 128), (0, 34, 170)])
    canvas.bone(
        tube(spine + np.array((0, back, 0)), [4, 6, 9, 15, 22, 22])
        + ellipsoid((0, 76 + back, 90), (48, 11, 40), (32, 0, 0))
    )
    return canvas.finish()


def _paint_bowel(canvas: Canvas, fat: float) -> None:
    """Loops lie wherever the bladder leaves room, so they are drawn low and it is painted over them."""
    vary = canvas.random.uniform
    for _ in range(round(vary(5, 9) - 3 * fat)):
        loop = canvas.wander((-62, -68, vary(45, 85)), (62, 22, 140), 8)
        canvas.paint(tube(loop, vary(8, 12)), vary(5, 40) if vary() < 0.85 else vary(80, 250), GUT, (3, 42))
    for _ in range(7):  # mesenteric vessels
        canvas.paint(tube(canvas.wander((-60, -50, 50), (60, 50, 140), 3), vary(1.2, 2.5)), 35)


def _paint_floor(canvas: Canvas, prostate: Array, radii: Array) -> None:
    """The muscles and veins that hug the prostate, and that are as bright as it is."""
    vary, apex = canvas.random.uniform, prostate[2] - radii[2]
    for side in (1, -1):
        wall = side * (radii[0] + vary(1, 7))
        sling = [(side * 14, -34, apex + 12), (wall, 0, apex + 10), (side * 22, 34, apex + 4), (0, 52, apex + 2)]
        for rise, spread in ((-8, 0.72), (0, 0.9), (8, 1.05), (16, 1.25)):
            path = np.array(sling) * (spread, 1, 1) + (0, 0, rise) + np.outer((0, 0, 0.4, 0.9), (0, max(rise, 0), 0))
            canvas.paint(tube(path, vary(3, 5)), MUSCLE_HU)
        canvas.paint(tube([(side * 5, -58, -52), (side * 12, -30, -48), (side * 26, -6, -52)], [9, 8, 5]), 42)  # crus
        for _ in range(3):
            low = prostate + np.array((min(0, side * 36), -radii[1] - 10, -8))
            canvas.paint(tube(canvas.wander(low, low + np.array((36, 45, 36)), 3), vary(1.5, 3)), 38)
    canvas.paint(ellipsoid((prostate[0], -4, apex - 6), (vary(10, 16), vary(11, 17), 16)), 42)  # sphincter
    canvas.paint(tube([(0, -2, -50), (0, -24, -58), (0, -60, -62), (0, -95, -75)], [12, 11, 11, 13]), 38)  # bulb


def _paint_rectum(canvas: Canvas, prostate: Array, radii: Array, fat: float) -> None:
    vary = canvas.random.uniform
    calibre = np.array([11, 12, 16, 18, 16]) * vary(0.8, 1.25) * vary(0.8, 1.2, 5)
    behind, top = prostate[1] + radii[1] + vary(0, 2 + 3 * fat), vary(52, 78)
    path = np.array(
        [
            (0, 30 + vary(-4, 6), vary(-44, -32) + prostate[2] / 2),
            (vary(-2, 2), behind + calibre[1] - 2, prostate[2] - 16),
            (vary(-4, 4), behind + calibre[2], prostate[2] + 6),
            (vary(-9, 9), vary(44, 58), (prostate[2] + 6 + top) / 2),
            (vary(-14, 14), vary(44, 60), top - 8),
        ]
    )
    turn = vary(-1, 1)
    sigmoid = [
        path[-1],
        (22 * turn, vary(20, 40), top + vary(10, 24)),
        (44 * turn, vary(-20, 10), top + vary(0, 30)),
        (58, -22, 124),
    ]
    canvas.paint(tube(sigmoid, vary(9, 14)), vary(0, 35), GUT, (3, 42))
    canvas.paint(tube([path[0], path[0] + (0, 8, -24)], [13, 11]), MUSCLE_HU)  # anal canal
    wider = np.array((vary(0, 6), 0, 0)) * np.array((0, 0.4, 1, 1, 0.6))[:, None]
    canvas.paint(tube(path + wider, calibre) + tube(path - wider, calibre), vary(5, 40), "Rectum", (3.5, vary(35, 48)))


def _paint_bladder(canvas: Canvas, prostate: Array, radii: Array, fat: float) -> None:
    vary, base = canvas.random.uniform, prostate[2] + radii[2]
    for side in (1, -1):
        tip = (side * vary(22, 36), radii[1] + vary(2, 14), radii[2] + vary(2, 18))
        vesicle = prostate + np.array([(side * 5, radii[1] - 6, radii[2] - 6), np.add(tip, (-side * 12, -4, -4)), tip])
        canvas.paint(tube(vesicle, np.array([6, 8, 6]) * vary(0.8, 1.25)), vary(24, 40))
    size = np.array([37, 38, 28]) * vary(0.8, 1.3) * vary(0.85, 1.17, 3)
    centre = np.array((prostate[0] + vary(-6, 6), prostate[1] - vary(8, 30), base + size[2] - vary(4, 10)))
    dome = centre + np.array((vary(-8, 8), -size[1] * vary(0.3, 0.7), size[2] * vary(-0.1, 0.45)))
    neck = (prostate[0], prostate[1] - 4, base + 6)
    turn, power = (vary(-30, 8), vary(-8, 8), vary(-10, 10)), vary(2, 2.7)

    def shape(margin: float) -> Solid:
        lobes = ellipsoid(dome, size * 0.66 + margin) + ellipsoid(neck, size * (0.6, 0.5, 0.5) + margin)
        return ellipsoid(centre, size + margin, turn, power) + lobes

    canvas.paint(shape(vary(0, 1.5 + 4 * fat)), FAT_HU + 15)
    urine_hu = vary(0, 22) if vary() < 0.88 else vary(70, 220)  # some are planned with contrast
    canvas.paint(shape(0), urine_hu, "Bladder", (vary(2.5, 5), vary(22, 38)))


def _paint_prostate(canvas: Canvas, centre: Array, radii: Array) -> None:
    vary = canvas.random.uniform
    upper = ellipsoid(centre + radii * (0, 0, 0.15), radii * (1, 1, 0.85), (vary(0, 25), 0, vary(-6, 6)), vary(2, 2.5))
    canvas.paint(upper + ellipsoid(centre - radii * (0, 0, 0.35), radii * 0.68), vary(32, 46), "Prostate")
    for _ in range(canvas.random.choice([0, 0, 1, 3])):  # calcifications and markers
        canvas.paint(ellipsoid(centre + radii * vary(-0.45, 0.45, 3), vary(1.2, 2.4)), vary(200, 1500), "Prostate")


def _paint_muscles(canvas: Canvas, side: int, bulk: float) -> None:
    mirror, thick = np.array((side, 1, 1)), np.array((bulk, bulk, 1))
    muscles = [
        ellipsoid(mirror * (82, 72, 6), thick * (68, 27, 88), (0, 0, -22 * side)),  # gluteus maximus
        ellipsoid(mirror * (122, 14, 78), thick * (24, 54, 66), (0, 0, 22 * side)),  # gluteus medius
        ellipsoid(mirror * (46, 62, 58), thick * (34, 12, 16), (0, 20 * side, -25 * side)),  # piriformis
        ellipsoid(mirror * (96, 34, -8), thick * (36, 12, 34)),  # quadratus femoris
        ellipsoid(mirror * (46, 10, -2), thick * (11, 38, 40), (0, 8 * side, -10 * side)),  # obturator internus
        ellipsoid(mirror * (56, -16, -22), thick * (30, 17, 22), (0, 0, 35 * side)),  # obturator externus
        ellipsoid(mirror * (56, -28, -72), thick * (38, 44, 66)),  # adductors
        ellipsoid(mirror * (118, -22, -70), thick * (36, 48, 84)),  # quadriceps
        ellipsoid(mirror * (74, 40, -100), thick * (30, 26, 56)),  # hamstrings
        tube(
            mirror * [(92, -36, -20), (86, -42, 40), (76, -16, 100), (52, 12, 150)], bulk * np.array([15, 18, 22, 21])
        ),
        tube(mirror * [(10, -58, 16), (17, -80, 60), (24, -90, 150)], bulk * np.array([7, 9, 11])),  # rectus abdominis
        tube(mirror * [(40, -76, 70), (74, -66, 90), (104, -46, 120)], bulk * 7),  # obliques
        tube(mirror * [(116, -58, 70), (110, -64, 0), (92, -72, -90)], bulk * 11),  # sartorius
        tube(mirror * [(62, -60, -70), (62, -56, 20), (54, -32, 74), (36, 8, 130)], 7),  # iliac vessels
        tube(mirror * [(16, -80, -50), (28, -72, 5), (50, -62, 45)], 5),  # spermatic cord
    ]
    for muscle in muscles:
        canvas.paint(muscle, MUSCLE_HU + canvas.random.uniform(-10, 10))


def _paint_hip(canvas: Canvas, side: int, femur: str) -> None:
    mirror, vary = np.array((side, 1, 1)), canvas.random.uniform
    head, radius = mirror * (88, -2, 26), vary(21.5, 25)
    canvas.bone(
        ellipsoid(mirror * (74, 2, 34), (20, 36, 36), power=2.6)
        + ellipsoid(mirror * (88, 22, 104), (9, 58, 56), (0, 14 * side, 36 * side))
        + tube(mirror * [(12, -44, 2), (34, -42, 12), (62, -24, 28)], [11, 8, 12])
        + ellipsoid(mirror * (12, -41, -6), (10, 9, 22), (35, 0, 0))
        + tube(mirror * [(10, -34, -20), (28, -6, -42), (56, 32, -36), (66, 32, 12)], [7, 6, 14, 12])
    )
    canvas.paint(ellipsoid(head, radius + 3), 80)
    trochanter = head + mirror * (38, vary(4, 20), -32)
    canvas.bone(
        tube(
            [trochanter + mirror * (6, 4, 16), trochanter, mirror * (120, 6, -70), mirror * (114, 0, -150)],
            [13, 20, 16, 14],
        )
    )
    canvas.bone(ellipsoid(head, radius) + tube([head, (head + trochanter) / 2, trochanter], [17, 15, 20]), femur)
