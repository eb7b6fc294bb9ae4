"""The accumulated dose follows a person's corrections of the day's contours.

The deformation takes each planned tissue into our own contour of its organ. Where a person has redrawn that contour,
the tissue lay in theirs, so the day's dose is read there: through a map from our contour onto the corrected one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage

from interfraction.imaging.grid import Array, Grid, Volume
from interfraction.imaging.raster import occupancy_of
from interfraction.imaging.structures import Structure

VOXEL_MM, REACH_MM, SMOOTHING_MM, ROUNDS = 2.0, 16.0, 4.0, 12
LEAST_DICE = 0.8  # of our contour, once mapped, with the corrected one
TARGET_WEIGHT = 10.0  # where structures touch or overlap, a target's map comes first


@dataclass(frozen=True, eq=False)
class Reviewed:
    """This is our contour of a structure, and the one in force if a person has changed it."""

    automatic: Structure
    corrected: Structure | None
    is_target: bool


def followed(dose: Volume, structures: Sequence[Reviewed], scan: Grid) -> tuple[Array, list[str]]:
    """Return, at each voxel of a dose in the scan, the dose where its tissue truly lay, and any organ not followed."""
    lattice, lost = scan.with_spacing((VOXEL_MM, VOXEL_MM, scan.spacing_mm[2])), []
    moves_mm, weights = np.zeros((*dose.grid.shape, 3), np.float32), np.full(dose.grid.shape, 1e-4, np.float32)
    for item in structures:
        points = [loop for structure in (item.automatic, item.corrected) if structure for loop in structure.contours]
        grid = lattice.around(np.concatenate(points), REACH_MM)
        ours, field_mm = _signed_distance(item.automatic, grid), np.zeros((3, *grid.shape))
        if item.corrected:
            field_mm, dice = _map_between(ours, _signed_distance(item.corrected, grid), grid)
            lost += [item.automatic.name] * (dice < LEAST_DICE)
        if (window := dose.grid.overlap(dose.grid.around(grid.corners_mm))).is_empty:
            continue
        at = np.moveaxis(grid.to_index(_points_mm(window)), -1, 0)[::-1]
        # Each structure's map holds within it, and gives way to its neighbours' and to none within a centimetre.
        away_mm = ndimage.map_coordinates(ours, at, order=1, cval=1e3)
        weight = (TARGET_WEIGHT if item.is_target else 1) / (0.5 + np.maximum(away_mm - 1, 0)) ** 4
        move_mm = np.stack([ndimage.map_coordinates(part, at, order=1) for part in field_mm[::-1]], -1)
        part = dose.grid.slices_of(window)
        moves_mm[part] += weight[..., None] * (move_mm @ (grid.affine[:3, :3] / grid.spacing_mm).T)
        weights[part] += weight
    at = dose.grid.to_index(_points_mm(dose.grid) + moves_mm / weights[..., None])
    return ndimage.map_coordinates(dose.array, np.moveaxis(at, -1, 0)[::-1], order=1, mode="nearest"), lost


def _points_mm(grid: Grid) -> Array:
    return grid.to_mm(np.moveaxis(np.indices(grid.shape)[::-1], 0, -1))


def _signed_distance(structure: Structure, grid: Grid) -> Array:
    inside, spacing_mm = occupancy_of(structure, grid).on(grid) > 0.5, grid.spacing_mm[::-1]
    if not inside.any():
        return np.full(grid.shape, 1e3)
    outwards, inwards = (ndimage.distance_transform_edt(mask, spacing_mm) for mask in (~inside, inside))
    return np.where(inside, VOXEL_MM / 2 - inwards, outwards - VOXEL_MM / 2)


def _map_between(first: Array, second: Array, grid: Grid) -> tuple[Array, float]:
    """Match centroid and spread, then draw surface onto surface. Returns a field in mm along (z, y, x), and Dice."""
    spacing_mm = grid.spacing_mm[::-1, None, None, None]
    here_mm = np.indices(grid.shape) * spacing_mm
    if first.min() > 0 or second.min() > 0:
        return np.zeros_like(here_mm), 0.0
    (centre, spread), (new_centre, new_spread) = (
        (inside.mean(1)[:, None, None, None], inside.std(1)[:, None, None, None] + 0.5)
        for inside in (here_mm[:, distance < 0] for distance in (first, second))
    )
    there_mm = new_centre + (here_mm - centre) * new_spread / spread
    normals, surface = np.gradient(second, *spacing_mm.ravel()), np.exp(-((first / VOXEL_MM) ** 2))
    smooth = partial(ndimage.gaussian_filter, sigma=SMOOTHING_MM / spacing_mm.ravel())
    reach = smooth(surface) + 0.02

    def read(values: Array) -> Array:
        return ndimage.map_coordinates(values, there_mm / spacing_mm, order=1, mode="nearest")

    for _ in range(ROUNDS):
        miss_mm = surface * (first - read(second))
        there_mm = there_mm + np.stack([smooth(miss_mm * read(normal)) / reach for normal in normals])
    ours, theirs = first < 0, read(second) < 0
    return there_mm - here_mm, 2 * float((ours & theirs).sum()) / float(ours.sum() + theirs.sum())
