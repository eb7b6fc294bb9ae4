"""A male pelvis is painted in LPS millimetres from the usual place of the prostate's centre."""

import numpy as np

from interfraction.imaging.grid import Array
from interfraction.simulation.canvas import FAT_HU, GUT, MUSCLE_HU, Anatomy, Canvas, Solid, ellipsoid, tube


def paint_pelvis(canvas: Canvas) -> Anatomy:
    """Paint a random male pelvis with its prostate, bladder, rectum and femoral heads."""
    vary = canvas.random.uniform
    fat = vary(0, 1)  # how much of it lies under the skin and between the organs
    _paint_outline(canvas, fat)
    for side in (1, -1):
        _paint_muscles(canvas, side, 1.25 - 0.2 * fat + vary(-0.06, 0.06))
    prostate = canvas.random.normal((0, -2, 2), (2, 3.5, 5)).clip(-9, 10)
    radii = np.array([23, 18.5, 20]) * vary(0.82, 1.25) * vary(0.9, 1.1, 3)
    _paint_bowel(canvas, fat)
    _paint_floor(canvas, prostate, radii, fat)
    _paint_rectum(canvas, prostate, radii, fat)
    _paint_bladder(canvas, prostate, radii, fat)
    _paint_prostate(canvas, prostate, radii)
    for side, name in ((1, "Femur_Head_L"), (-1, "Femur_Head_R")):
        _paint_hip(canvas, side, name)
    back = np.array((0, vary(-6, 8), 0))
    spine = np.array([(0, 64, vary(-2, 16)), (0, 80, 32), (0, 84, 62), (0, 66, 98), (0, 40, 128), (0, 30, 170)]) + back
    canvas.bone(tube(spine, [3, 5, 7, 13, 20, 22]) + ellipsoid(np.add((0, 76, 78), back), (44, 9, 52), (22, 0, 0)))
    return canvas.finish()


def _paint_outline(canvas: Canvas, fat: float) -> None:
    """Paint a trunk with a flat back, buttocks and thighs, between which air reaches in."""
    vary, skin = canvas.random.uniform, 18 * fat
    parts = ellipsoid((0, 8 - skin / 3, 110), (156 + skin, 94 + skin, 190), power=vary(2.8, 3.6))
    parts += ellipsoid((0, -14, 120), (135 + skin, 78 + 1.8 * skin, 130))
    for side in (1, -1):
        parts += ellipsoid((side * 84, 12, -50), (84 + skin / 2, 90 + skin, 190), power=2.8)
    parts += ellipsoid((0, -72, -62), (26, 34, 52))
    canvas.paint(parts, FAT_HU + vary(-10, 25), "BODY", (2, 10))


def _paint_bowel(canvas: Canvas, fat: float) -> None:
    """Loops lie wherever the bladder leaves room, so they are drawn low and it is painted over them."""
    vary = canvas.random.uniform
    for _ in range(round(vary(7, 12) - 3 * fat)):
        loop = canvas.wander((-62, -62, vary(40, 85)), (62, 22, 140), 8)
        canvas.paint(tube(loop, vary(8, 14)), vary(5, 40) if vary() < 0.85 else vary(80, 250), GUT, (3, 42))
    for _ in range(7):  # mesenteric vessels
        canvas.paint(tube(canvas.wander((-60, -50, 50), (60, 50, 140), 3), vary(1.2, 2.5)), 35)


def _paint_floor(canvas: Canvas, prostate: Array, radii: Array, fat: float) -> None:
    """Paint the funnel of muscle and veins in which prostate and rectum sit. It is as bright as they are."""
    vary, apex = canvas.random.uniform, prostate[2] - radii[2]
    for side in (1, -1):
        wall = side * (radii[0] + vary(1, 4 + 8 * fat))
        sling = np.array([(side * 14, -34, 12), (wall, 0, 10), (side * 22, 36, 4), (0, 56, 2)])
        sling[:, 2] += apex
        for rise, spread in ((0, 0.85), (7, 1.0), (14, 1.2), (21, 1.5)):
            path = sling * (spread, 1, 1) + (0, 0, rise) + np.outer((0, 0, 0.4, 0.7), (0, rise, 0))
            canvas.paint(tube(path, vary(5, 7) - rise / 7), MUSCLE_HU - 6)
        canvas.paint(tube([(side * 5, -52, -36), (side * 12, -24, -40), (side * 26, 2, -46)], [10, 10, 6]), 42)  # crus
        for _ in range(5):
            low = prostate + np.array((min(0, side * 40), -radii[1] - 12, -8))
            canvas.paint(tube(canvas.wander(low, low + np.array((40, 55, 42)), 3), vary(1.5, 3.2)), vary(25, 70))
    funnel = ellipsoid((0, 8, apex + vary(-6, 4)), (vary(17, 26), vary(40, 48), vary(18, 30)), (-14, 0, 0), 2.4)
    root_path = [(0, 8, -42), (0, -20, -44), (0, -52, -34), (0, -78, -42), (0, -88, -80)]
    root = tube(root_path, np.array([15, 17, 17, 16, 15]) * vary(0.8, 1.2))
    canvas.paint(funnel + root + ellipsoid((0, 30, -42), (17, 23, 24)), vary(30, 44))
    if vary() < 0.7:  # the venous plexus behind the pubis
        centre = (0, prostate[1] - radii[1] - 4, prostate[2] - 4)
        canvas.paint(ellipsoid(centre, (vary(12, 24), 14, vary(10, 22))), vary(5, 40))


def _paint_rectum(canvas: Canvas, prostate: Array, radii: Array, fat: float) -> None:
    vary = canvas.random.uniform
    calibre = np.array([12, 13, 15, 17, 15]) * vary(0.82, 1.2) * vary(0.8, 1.2, 5)
    behind, top = prostate[1] + radii[1] + vary(-2, 1 + 3 * fat), vary(48, 84)
    anus = (0, 30 + vary(-6, 5), vary(-48, -30))
    by_apex = (vary(-2, 2), behind + calibre[1] - 2, prostate[2] - 16)
    by_base = (vary(-4, 4), behind + calibre[2], prostate[2] + 6)
    upper = (vary(-9, 9), vary(44, 58), (prostate[2] + 6 + top) / 2), (vary(-14, 14), vary(44, 60), top - 8)
    path, turn = np.array([anus, by_apex, by_base, *upper]), vary(-1, 1)
    sigmoid = (22 * turn, vary(20, 40), top + vary(10, 24)), (44 * turn, vary(-20, 10), top + vary(0, 30))
    canvas.paint(tube([path[-1], *sigmoid, (58, -22, 124)], vary(9, 14)), vary(0, 35), GUT, (3, 42))
    wider = np.array((vary(0, 6), 0, 0)) * np.array((0, 0.4, 1, 1, 0.6))[:, None]
    canvas.paint(tube(path + wider, calibre) + tube(path - wider, calibre), vary(10, 45), "Rectum", (3.5, vary(28, 48)))


def _paint_bladder(canvas: Canvas, prostate: Array, radii: Array, fat: float) -> None:
    vary, base = canvas.random.uniform, prostate[2] + radii[2]
    for side in (1, -1):
        tip = (side * vary(22, 36), radii[1] + vary(2, 14), radii[2] + vary(2, 18))
        vesicle = prostate + np.array([(side * 5, radii[1] - 6, radii[2] - 6), np.add(tip, (-side * 12, -4, -4)), tip])
        canvas.paint(tube(vesicle, np.array([6, 8, 6]) * vary(0.8, 1.25)), vary(24, 40))
    size = np.array([36, 36, 26]) * vary(0.82, 1.3) * vary(0.85, 1.17, 3)
    centre = np.array((prostate[0] + vary(-6, 6), prostate[1] - vary(4, 34), base + size[2] - vary(4, 13)))
    dome = centre + np.array((vary(-8, 8), -size[1] * vary(0.3, 0.7), size[2] * vary(-0.6, 0.35)))
    neck = (prostate[0], prostate[1] - 4, base + 6)
    turn, power = (vary(-25, 20), vary(-8, 8), vary(-10, 10)), vary(2, 2.7)

    def shape(margin: float) -> Solid:
        lobes = ellipsoid(dome, size * 0.66 + margin) + ellipsoid(neck, size * (0.6, 0.5, 0.5) + margin)
        return ellipsoid(centre, size + margin, turn, power) + lobes

    canvas.paint(shape(vary(-2, 1 + 5 * fat)), FAT_HU + 15)
    urine_hu = vary(0, 24) if vary() < 0.9 else vary(70, 220)  # some are planned with contrast
    canvas.paint(shape(0), urine_hu, "Bladder", (vary(2.5, 5), vary(22, 38)))
    for _ in range(canvas.random.integers(4)):  # loops of bowel that dent the dome
        on_top = centre + size * (vary(-0.8, 0.8), vary(-0.9, 0.6), 1.05)
        start, end = (on_top + vary((-35, -30, 22), (35, 20, 22)) for _ in range(2))
        canvas.paint(tube([start, on_top, end], vary(9, 15)), 25, GUT, (3, 42))


def _paint_prostate(canvas: Canvas, centre: Array, radii: Array) -> None:
    vary = canvas.random.uniform
    turn = (vary(-12, 25), 0, vary(-6, 6))
    upper = ellipsoid(centre + radii * (0, 0, 0.15), radii * (1, 1, 0.85), turn, vary(2, 2.5))
    canvas.paint(upper + ellipsoid(centre - radii * (0, 0, 0.35), radii * 0.68), vary(30, 55), "Prostate")
    for _ in range(canvas.random.choice([0, 0, 1, 3])):  # calcifications and markers
        canvas.paint(ellipsoid(centre + radii * vary(-0.45, 0.45, 3), vary(1.2, 2.4)), vary(200, 1500), "Prostate")


def _paint_muscles(canvas: Canvas, side: int, bulk: float) -> None:
    mirror, thick = np.array((side, 1, 1)), np.array((bulk, bulk, 1))
    muscles = [
        ellipsoid(mirror * (80, 72, 4), thick * (60, 21, 80), (0, 0, -10 * side), 2.6),  # gluteus maximus
        ellipsoid(mirror * (122, 14, 78), thick * (24, 54, 66), (0, 0, 22 * side)),  # gluteus medius
        ellipsoid(mirror * (46, 62, 58), thick * (34, 12, 16), (0, 20 * side, -25 * side)),  # piriformis
        ellipsoid(mirror * (96, 34, -8), thick * (36, 12, 34)),  # quadratus femoris
        ellipsoid(mirror * (42, 6, -4), thick * (12, 40, 36), (0, 10 * side, -22 * side)),  # obturator internus
        ellipsoid(mirror * (56, -14, -16), thick * (44, 21, 26), (0, 0, 38 * side)),  # obturator externus
        ellipsoid(mirror * (58, -22, -66), thick * (36, 38, 72)),  # adductors
        ellipsoid(mirror * (118, -22, -70), thick * (36, 48, 84)),  # quadriceps
        ellipsoid(mirror * (74, 40, -100), thick * (30, 26, 56)),  # hamstrings
        tube(
            mirror * [(92, -36, -20), (86, -42, 40), (76, -16, 100), (52, 12, 150)], bulk * np.array([15, 18, 22, 21])
        ),
        tube(mirror * [(8, -54, 20), (12, -72, 60), (14, -80, 150)], bulk * np.array([7, 7, 8])),  # rectus abdominis
        ellipsoid(mirror * (34, -70, 110), thick * (44, 6, 86), (7, 0, 16 * side)),
        tube(mirror * [(40, -66, 70), (74, -58, 90), (104, -42, 120)], bulk * 7),  # obliques
        tube(mirror * [(116, -50, 70), (110, -54, 0), (92, -60, -90)], bulk * 11),  # sartorius
        tube(mirror * [(62, -60, -70), (62, -56, 20), (54, -32, 74), (36, 8, 130)], 7),  # iliac vessels
        tube(mirror * [(16, -72, -50), (28, -66, 5), (50, -58, 45)], 5),  # spermatic cord
    ]
    for muscle in muscles:
        canvas.paint(muscle, MUSCLE_HU + canvas.random.uniform(-10, 10))


def _paint_hip(canvas: Canvas, side: int, femur: str) -> None:
    mirror, vary = np.array((side, 1, 1)), canvas.random.uniform
    head, radius = mirror * (87, -2, 21), vary(22, 26)
    canvas.bone(
        ellipsoid(mirror * (72, 2, 32), (16, 36, 34), power=2.6)
        + ellipsoid(mirror * (88, 22, 104), (9, 58, 56), (0, 14 * side, 36 * side))
        + tube(mirror * [(11, -46, 10), (34, -42, 14), (62, -24, 24)], [10, 7, 11])
        + ellipsoid(mirror * (9, -42, 0), (9, 11, 22), (35, 0, 0), 2.5)
        + tube(mirror * [(10, -32, -15), (27, -4, -34), (54, 30, -32), (60, 34, 10)], [6, 5, 12, 10])
    )
    canvas.paint(ellipsoid(head, radius + 3), 80)
    trochanter = head + mirror * (38, vary(4, 20), -32)
    shaft = [trochanter + mirror * (6, 4, 16), trochanter, mirror * (120, 6, -70), mirror * (114, 0, -150)]
    canvas.bone(tube(shaft, [13, 20, 16, 14]))
    canvas.bone(ellipsoid(head, radius) + tube([head, (head + trochanter) / 2, trochanter], [17, 15, 20]), femur)
