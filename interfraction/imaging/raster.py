"""Contours are rasterised into voxels."""

import numpy as np

from interfraction.errors import InputError
from interfraction.imaging.grid import Array, Grid, Volume
from interfraction.imaging.structures import Structure

WIDEST_PITCH_MM = 10.0  # planes further apart than this are separate pieces
SAME_PLANE_MM = 0.1
LARGEST_SPAN_MM = 2500.0
LINES_PER_ROW = 4


def mask_of(structure: Structure, grid: Grid) -> Volume:
    """Return the voxels whose centres lie inside a structure, on a window of the lattice that holds all of it."""
    return _rasterise(structure, grid, partial=False)


def occupancy_of(structure: Structure, grid: Grid) -> Volume:
    """Return the fraction of each voxel that a structure fills, on a window of the lattice that holds all of it."""
    return _rasterise(structure, grid, partial=True)


def slabs(planes_mm: Array, image_pitch_mm: float, slab_mm: float | None = None) -> tuple[Array, Array]:
    """Return where the slab of each contour plane starts and ends.

    A slab reaches half-way to the next plane of the same piece. Planes at a steady pitch belong to one piece even
    if that pitch is coarser than the image's, so that they give no stripes.
    """
    if slab_mm:
        return planes_mm - slab_mm / 2, planes_mm + slab_mm / 2
    gaps = np.diff(planes_mm)
    near = gaps[gaps <= WIDEST_PITCH_MM + SAME_PLANE_MM]
    pitch = float(np.quantile(near, 0.5, method="lower")) if len(near) > 1 else image_pitch_mm
    repeats = np.abs(np.diff(gaps, prepend=-1, append=-9)) < SAME_PLANE_MM
    steady = (repeats[:-1] | repeats[1:]) & (gaps <= WIDEST_PITCH_MM + SAME_PLANE_MM)
    reach = np.pad(np.where((gaps < 1.75 * pitch) | steady, gaps / 2, 0), 1)
    below, above = reach[:-1], reach[1:]
    end_cap = np.where(below + above > 0, below + above, pitch / 2)
    return planes_mm - np.where(below > 0, below, end_cap), planes_mm + np.where(above > 0, above, end_cap)


def filled_planes(structure: Structure, grid: Grid, partial: bool) -> tuple[Array, Array, Array, Array, Grid]:
    """Return each plane's pixels, its height and its slab's ends in mm from the first slice, and their window."""
    points = np.concatenate(structure.contours)
    if np.ptp(points, axis=0).max() > LARGEST_SPAN_MM:
        raise InputError(f"Structure {structure.name!r} spans more than {LARGEST_SPAN_MM:.0f} mm; correct it.")
    counts = np.array([len(contour) for contour in structure.contours])
    starts = np.cumsum(counts) - counts
    index = grid.to_index(points)
    pitch_mm = float(grid.spacing_mm[2])
    heights_mm = np.add.reduceat(index[:, 2], starts) / counts * pitch_mm
    if np.abs(index[:, 2] * pitch_mm - np.repeat(heights_mm, counts)).max() > max(pitch_mm / 2, 1.0):
        raise InputError(
            f"Structure {structure.name!r} is not drawn in planes parallel to the slices; export it on this scan."
        )
    ordered = np.sort(heights_mm)
    planes_mm = ordered[np.diff(ordered, prepend=-np.inf) > SAME_PLANE_MM]
    plane_of = np.searchsorted(planes_mm, heights_mm, side="right") - 1
    low_mm, high_mm = slabs(planes_mm, pitch_mm, structure.slab_mm)

    # One empty voxel all round lets the window be interpolated and traced.
    start = np.floor([*index[:, :2].min(0), low_mm[0] / pitch_mm + 0.5]) - 1
    window = grid.window(start, np.ceil([*index[:, :2].max(0), high_mm[-1] / pitch_mm - 0.5]) + 2)
    following = np.arange(1, len(points) + 1)
    following[starts + counts - 1] = starts
    xy = index[:, :2] - start[:2]
    planes = _fill(xy, xy[following], np.repeat(plane_of, counts), (len(planes_mm), *window.shape[1:]), partial)
    return planes, planes_mm, low_mm, high_mm, window


def _rasterise(structure: Structure, grid: Grid, partial: bool) -> Volume:
    planes, _, low_mm, high_mm, window = filled_planes(structure, grid, partial)
    low, high = low_mm / grid.spacing_mm[2], high_mm / grid.spacing_mm[2]
    z = grid.offset_of(window)[2] + np.arange(window.shape[0])[:, None]
    if partial:
        weights = np.clip(np.minimum(z + 0.5, high) - np.maximum(z - 0.5, low), 0, 1)
    else:
        weights = (z + 1e-3 >= low) & (z + 1e-3 < high)
    voxels = np.zeros(window.shape, planes.dtype)
    for k, plane in zip(*np.nonzero(weights > 1e-4), strict=True):
        voxels[k] += planes[plane] * weights[k, plane].astype(planes.dtype)
    return Volume(voxels, window)


def _fill(a: Array, b: Array, plane: Array, shape: tuple[int, ...], partial: bool) -> Array:
    """Scan-convert the edges from a to b by the even-odd rule, for all planes at once."""
    lines = LINES_PER_ROW if partial else 1
    ya, yb = ((end[:, 1] + 0.5) * lines - 0.5 for end in (a, b))
    first = np.ceil(np.minimum(ya, yb)).astype(int)
    crossings = np.ceil(np.maximum(ya, yb)).astype(int) - first
    edge = np.repeat(np.arange(len(a)), crossings)
    line = first[edge] + np.arange(len(edge)) - np.repeat(np.cumsum(crossings) - crossings, crossings)
    x = a[edge, 0] + (line - ya[edge]) / (yb - ya)[edge] * (b - a)[edge, 0]
    line += plane[edge] * shape[1] * lines
    order = np.argsort(line * float(shape[2]) + x)
    x, row_start = x[order], line[order] // lines * shape[2]
    # Every line is crossed an even number of times, so sorted crossings enter and leave in turn.
    sign = 1 - 2 * (np.arange(len(x)) % 2)
    steps = np.zeros(shape, np.float32 if partial else np.int8)
    if not partial:
        np.add.at(steps.ravel(), row_start + np.ceil(x).astype(int), sign.astype(np.int8))
        return steps.cumsum(2, dtype=np.int8) > 0
    cell = np.floor(x + 0.5).astype(int)
    # Shares in 256ths add up exactly, so nothing is left over beyond the contour.
    share = np.rint((cell + 0.5 - x) * 256) / 256
    np.add.at(steps.ravel(), row_start + cell, (sign * share / lines).astype(np.float32))
    np.add.at(steps.ravel(), row_start + cell + 1, (sign * (1 - share) / lines).astype(np.float32))
    return steps.cumsum(2, out=steps)
