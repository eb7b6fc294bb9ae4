"""One slice's contours are corrected with a round brush."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from interfraction.imaging.grid import Array, Grid, Volume
from interfraction.imaging.raster import occupancy_of
from interfraction.imaging.structures import Structure
from interfraction.imaging.trace import trace

PIXEL_MM = 0.5


def brushed(loops: Sequence[Array], path_mm: Array, radius_mm: float, erase: bool) -> list[Array]:
    """Return a slice's loops after a stroke that paints or erases. Loops and path are (n, 2) points in its plane."""
    points = np.pad(np.concatenate([path_mm, *loops]), ((0, 0), (0, 1)))
    grid = Grid.axial((1, 1, 1), 0, (PIXEL_MM, PIXEL_MM, 1)).around(points, (radius_mm + 2, radius_mm + 2, 0))
    like = Structure("", tuple(np.pad(loop, ((0, 0), (0, 1))) for loop in loops))
    filled = occupancy_of(like, grid).on(grid)[0] if loops else np.zeros(grid.shape[1:], np.float32)
    travelled = np.r_[0, np.linalg.norm(np.diff(path_mm, axis=0), axis=1).cumsum()]
    steps = np.linspace(0, travelled[-1], int(travelled[-1] / PIXEL_MM) + 2)
    x, y = (np.rint((np.interp(steps, travelled, path_mm[:, k]) - grid.affine[k, 3]) / PIXEL_MM) for k in (0, 1))
    untouched = np.ones(filled.shape, bool)
    untouched[y.astype(int), x.astype(int)] = False
    stroke = np.clip(radius_mm / PIXEL_MM + 0.5 - ndimage.distance_transform_edt(untouched), 0, 1)
    filled = np.minimum(filled, 1 - stroke) if erase else np.maximum(filled, stroke)
    return [loop[:, :2] for loop in trace(Volume(filled[None], grid), like).contours]
