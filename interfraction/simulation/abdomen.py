"""An upper abdomen is painted in LPS millimetres from the middle of the trunk at the level of the pancreas."""

import numpy as np
from numpy.typing import ArrayLike

from interfraction.imaging.grid import Array
from interfraction.simulation.canvas import FAT_HU, MUSCLE_HU, Anatomy, Canvas, ellipsoid, tube

VERTEBRA_MM = 33.0


def paint_abdomen(canvas: Canvas) -> Anatomy:
    """Paint a random upper abdomen with its organs at risk and a pancreatic GTV."""
    vary = canvas.random.uniform
    canvas.paint(ellipsoid((0, 0, 0), (vary(156, 184), vary(114, 134), 900), power=2.4), FAT_HU, "BODY", (2, 20))
    canvas.paint(ellipsoid((0, 0, 0), (146, 106, 900), power=2.4), FAT_HU, wall=(11, MUSCLE_HU))
    for side in (1, -1):
        canvas.paint(ellipsoid((side * 70, 34, 150), (60, 56, 72)), -820)
        canvas.paint(ellipsoid((side * 30, 86, 0), (26, 20, 600)), MUSCLE_HU)
        canvas.paint(tube([(side * 28, 48, 20), (side * 34, 44, -50), (side * 42, 36, -135)], [6, 13, 19]), MUSCLE_HU)
    drop, size = vary(-22, 8), vary(0.82, 1.1, 3)
    right = ellipsoid((-72, vary(-10, 4), 42 + drop), size * (60, 78, 56), (0, vary(-24, 0), 0))
    left = ellipsoid((vary(-22, 4), -50, 68 + drop), vary(0.75, 1.1, 3) * (62, 32, 26), (0, -12, 0))
    canvas.paint(right + left, vary(42, 66), "Liver")
    canvas.paint(ellipsoid((98, 44, 58), (22, 42, 44), (0, 0, 35)), 48)  # spleen
    for side, name, height in ((1, "Kidney_L", -14), (-1, "Kidney_R", -34)):
        centre = np.array((side * vary(62, 80), vary(38, 54), height + vary(-20, 20)))
        turn = (vary(-24, 0), -vary(2, 18) * side, 0)
        canvas.paint(ellipsoid(centre, vary(0.85, 1.12, 3) * (25, 27, 50), turn), vary(28, 40), name)
        canvas.paint(ellipsoid(centre + np.array((-side * 10, -7, 0)), (11, 8, 20)), -60, name)
    _paint_skeleton(canvas)
    canvas.paint(tube([(12, 22, 135), (10, 14, 0), (6, 10, -135)], [12, 10, 9]), 48)  # aorta
    canvas.paint(tube([(-22, 12, 60), (-22, 14, -20), (-16, 14, -135)], 10), 42)  # vena cava
    _paint_gut(canvas)
    return canvas.finish()


def _paint_skeleton(canvas: Canvas) -> None:
    for level in range(-4, 5):
        z = level * VERTEBRA_MM
        body = ellipsoid((0, 46, z), (21 - 0.7 * level, 16 - 0.4 * level, 13), power=3)
        arch = tube([(-14, 58, z + 4), (-12, 78, z), (0, 85, z - 3), (12, 78, z), (14, 58, z + 4)], 4.5)
        canvas.paint(ellipsoid((0, 46, z + VERTEBRA_MM / 2), (20, 15, 6), power=3), 90)
        canvas.bone(body + arch + tube([(0, 85, z - 3), (0, 102, z - 9)], 4.5))
        for side in (1, -1) if level > 0 else ():
            rib = np.array([(22, 68, 4), (66, 88, -4), (120, 54, -18), (139, -4, -36), (116, -60, -54)])
            canvas.bone(tube(rib[: 2 + level] * (side, 1, 1) + (0, 0, z), 5))
    canvas.paint(tube([(0, 71, -135), (0, 71, 135)], 6.5), 30, "SpinalCord")


def _paint_gut(canvas: Canvas) -> None:
    vary = canvas.random.uniform

    def astray(path: ArrayLike, whole_mm: float, each_mm: float) -> Array:
        return np.add(path, vary(-whole_mm, whole_mm, 3) * (0.7, 0.5, 1)) + vary(-each_mm, each_mm, np.shape(path))

    for _ in range(round(vary(3, 5))):
        loop = canvas.wander((-30, -58, -120), (84, 0, -52), 9)
        canvas.paint(tube(loop, vary(9, 13)), vary(10, 35), "Bowel_Small", (3, 50))
    colon = [(-100, 0, -135), (-104, -12, -60), (-78, -56, -30), (-10, -76, -48), (64, -66, -24), (110, -14, -4)]
    path = astray([*colon, (114, 14, -60), (108, 10, -135)], 10, 11)
    canvas.paint(tube(path, vary(12, 20, 8)), vary(-15, 25), "Bowel_Large", (3, 45))
    canvas.paint(tube([(-16, -18, -14), (4, -22, 6), (40, -6, 16), (74, 18, 26)], [16, 11, 11, 8]), 42)  # pancreas
    duodenum = [(-22, -44, 16), (-44, -24, 8), (-48, -6, -20), (-28, -8, -46), (8, -12, -44), (32, -14, -26)]
    canvas.paint(tube(astray(duodenum, 10, 5), vary(9, 13)), 20, "Duodenum", (3, 50))
    stomach = [(52, 4, 64), (66, -24, 48), (50, -52, 24), (14, -58, 14), (-12, -50, 16)]
    canvas.paint(tube(astray(stomach, 12, 7), np.array([26, 30, 24, 17, 11]) * vary(0.75, 1.2)), 12, "Stomach", (4, 50))
    canvas.paint(ellipsoid(astray((-12, -20, -8), 5, 0), vary(11, 18, 3)), 26, "GTV")
