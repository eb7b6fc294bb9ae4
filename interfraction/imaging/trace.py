"""Voxels are traced into contours."""

from dataclasses import replace

import numpy as np
from skimage.measure import find_contours

from interfraction.imaging.grid import Array, Volume
from interfraction.imaging.raster import slabs
from interfraction.imaging.structures import Structure

FLATNESS_VOXELS = 0.04  # a point closer than this to the line between its neighbours is dropped


def trace(volume: Volume, like: Structure, planes_mm: Array | None = None, level: float = 0.5) -> Structure:
    """Outline the voxels above `level`, as a structure with the name and colour of `like`.

    `planes_mm` holds one point of each plane to draw on, and defaults to the grid's slices. Contours run between
    voxel centres, so a mask survives the trip to contours and back.
    """
    grid, depth = volume.grid, volume.grid.shape[0]
    heights = np.arange(depth, dtype=float) if planes_mm is None else grid.to_index(planes_mm)[:, 2]
    contours: list[Array] = []
    drawn = []
    for height in heights[(heights > -0.01) & (heights < depth - 0.99)]:
        k = int(height + 0.01)
        plane = volume.array[k]
        if height - k > 0.01:
            plane = plane * (k + 1 - height) + volume.array[k + 1] * (height - k)
        loops = _loops(plane, level)
        contours += [grid.to_mm(np.column_stack([loop, np.full(len(loop), height)])) for loop in loops]
        drawn += [height] if loops else []
    pitch_mm = float(grid.spacing_mm[2])
    misleading = False
    if drawn and np.allclose(np.diff(heights), 1, atol=0.02):
        low, high = slabs(np.array(drawn) * pitch_mm, pitch_mm)
        misleading = bool((high - low).max() > 1.25 * pitch_mm)
    return replace(like, contours=tuple(contours), slab_mm=pitch_mm if misleading else None)


def _loops(plane: Array, level: float) -> list[Array]:
    inside = plane > level
    rows, columns = np.flatnonzero(inside.any(1)), np.flatnonzero(inside.any(0))
    if not len(rows):
        return []
    top, left = max(rows[0] - 1, 0), max(columns[0] - 1, 0)
    part = plane[top : rows[-1] + 2, left : columns[-1] + 2]
    padded = np.zeros((part.shape[0] + 2, part.shape[1] + 2))
    padded[1:-1, 1:-1] = part
    loops = (_thin(loop[:-1, ::-1] + (left - 1, top - 1)) for loop in find_contours(padded, level))
    return [loop for loop in loops if len(loop) >= 3]


def _thin(loop: Array) -> Array:
    """Drop every other point along stretches that are straight, twice over."""
    for _ in range(2):
        if len(loop) < 12:
            break
        before, point, after = loop[:-2:2], loop[1:-1:2], loop[2::2]
        chord, offset = after - before, point - before
        twice_area = np.abs(chord[:, 0] * offset[:, 1] - chord[:, 1] * offset[:, 0])
        keep = np.ones(len(loop), bool)
        keep[1:-1:2] = twice_area > FLATNESS_VOXELS * np.hypot(*chord.T)
        loop = loop[keep]
    return loop
