"""A male pelvis, in LPS millimetres from the centre of the prostate."""

import numpy as np

from interfraction.simulation.canvas import FAT_HU, MUSCLE_HU, Anatomy, Canvas, ellipsoid, tube


def paint_pelvis(canvas: Canvas) -> Anatomy:
    vary = canvas.random.uniform
    canvas.paint(ellipsoid((0, 2, 0), (vary(172, 186), vary(112, 122), 900), power=2.7), FAT_HU, "BODY", (2, 20))
    for side, name in ((1, "Femur_Head_L"), (-1, "Femur_Head_R")):
        _paint_side(canvas, side, name)
    canvas.bone(tube([(0, 66, 8), (0, 82, 35), (0, 84, 65), (0, 66, 98), (0, 42, 128)], [4, 7, 11, 17, 22]))
    canvas.bone(ellipsoid((0, 70, 92), (50, 11, 36), (32, 0, 0)))
    for _ in range(3):
        canvas.paint(tube(canvas.wander((-52, -62, 88), (52, 15, 130), 8), 11), 20, wall=(3, 45))
    canvas.paint(tube([(0, 48, 66), (14, 36, 88), (38, 6, 96), (58, -22, 116)], 12), 15, wall=(3, 45))
    canvas.paint(tube([(0, -8, -26), (0, -6, -42), (0, -50, -58), (0, -90, -62)], [8, 12, 12, 11]), 40)
    width = vary(0.9, 1.15)
    rectum = [(0, 34, -38), (0, 32, -18), (0, 38, 5), (vary(-5, 5), 50, 30), (vary(-6, 6), 52, 56)]
    canvas.paint(tube(rectum, np.array([10, 12, 16, 18, 15]) * width), 15, "Rectum", (3, 48))
    for side in (1, -1):
        canvas.paint(tube([(side * 6, 12, 18), (side * 18, 22, 28), (side * 28, 28, 36)], [6, 7, 5]), 32)
    full = vary(0.92, 1.12)
    bladder = ellipsoid((0, -20, 14 + 34 * full), np.array([42, 40, 34]) * full, (-15, 0, 0), 2.3)
    canvas.paint(bladder, 6, "Bladder", (3, 35))
    canvas.paint(ellipsoid((0, 0, 0), np.array([24, 19, 21]) * vary(0.9, 1.12), (12, 0, 0)), 44, "Prostate")
    return canvas.finish()


def _paint_side(canvas: Canvas, side: int, femur: str) -> None:
    def at(*points: tuple[float, float, float]) -> np.ndarray:
        return np.squeeze(np.array(points) * (side, 1, 1))

    muscles = [
        ellipsoid(at((84, 72, 10)), (68, 26, 85), (0, 0, -22 * side)),  # gluteus maximus
        ellipsoid(at((124, 14, 78)), (22, 50, 62), (0, 0, 22 * side)),  # gluteus medius
        ellipsoid(at((50, 12, 0)), (10, 32, 36)),  # obturator internus
        ellipsoid(at((58, -26, -66)), (36, 44, 58)),  # adductors
        ellipsoid(at((118, -14, -76)), (38, 52, 78)),  # quadriceps
        tube(at((92, -38, -20), (84, -44, 40), (72, -14, 100), (52, 12, 140)), [15, 18, 21, 21]),  # iliopsoas
        tube(at((13, -62, 16), (18, -84, 60), (26, -90, 135)), [7, 10, 12]),  # rectus abdominis
        tube(at((62, -60, -60), (62, -58, 20), (54, -32, 74), (36, 8, 122)), 6),  # iliac vessels
    ]
    for muscle in muscles:
        canvas.paint(muscle, MUSCLE_HU + canvas.random.uniform(-5, 8))
    canvas.bone(
        ellipsoid(at((78, 2, 32)), (22, 33, 33))
        + ellipsoid(at((90, 22, 100)), (8, 60, 52), (0, 12 * side, 36 * side))
        + tube(at((7, -46, 2), (34, -42, 12), (64, -20, 26)), [11, 8, 11])
        + tube(at((7, -42, -12), (28, -10, -42), (58, 32, -38), (70, 26, 12)), [8, 6, 14, 13])
    )
    canvas.paint(ellipsoid(at((89, -2, 22)), 26), 70)
    neck = tube(at((92, -1, 19), (114, 6, -2), (128, 12, -14)), [16, 14, 20])
    canvas.bone(tube(at((128, 12, -20), (122, 6, -70), (116, 0, -140)), [18, 15, 14]))
    canvas.bone(ellipsoid(at((89, -2, 22)), 22.5) + neck, femur)
