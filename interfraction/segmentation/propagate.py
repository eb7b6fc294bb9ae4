"""Planning structures are propagated onto the day's scan through a deformation."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np
import torch
from torch import Tensor

from interfraction.imaging.deformation import Deformation
from interfraction.imaging.field_of_view import FieldOfView
from interfraction.imaging.grid import Array, Grid, Volume, transform_points
from interfraction.imaging.raster import occupancy_of
from interfraction.imaging.resample import blur, resample, tensor
from interfraction.imaging.structures import Structure
from interfraction.imaging.trace import trace

SMOOTHING_MM = 1.0
TRUNCATED_SHARE = 0.01
END_SLICES = 4


@dataclass(frozen=True, eq=False)
class Shape:
    """A shape is a planning structure as smooth partial voxels."""

    structure: Structure
    occupancy: Tensor
    grid: Grid
    volume_cc: float

    @classmethod
    def of(cls, structure: Structure, ct: Grid, device: torch.device) -> Self:
        """Rasterise a structure at a pixel size that suits it, and smooth it slightly."""
        span_mm = float(np.ptp(np.concatenate(structure.contours)[:, :2], axis=0).max())
        pixel_mm = _pixel_mm(span_mm, ct)
        filled = occupancy_of(structure, ct.with_spacing((pixel_mm, pixel_mm, ct.spacing_mm[2])))
        grid = filled.grid.around(filled.grid.corners_mm, 2 * SMOOTHING_MM)
        smooth = blur(tensor(filled.on(grid), device), grid, min(SMOOTHING_MM, span_mm / 20))
        return cls(structure, smooth, grid, float(filled.array.sum(dtype=float)) * grid.voxel_cc)

    @cached_property
    def area_cm2(self) -> float:
        """Return the area of its surface."""
        slopes = torch.stack(torch.gradient(self.occupancy, spacing=self.grid.spacing_mm[::-1].tolist()))
        return 10 * float(slopes.square().sum(0).sqrt().sum()) * self.grid.voxel_cc


@dataclass(frozen=True, eq=False)
class Propagated:
    """A propagated structure lies on the day's scan, and is truncated if part of it is outside the field of view."""

    structure: Structure
    truncated: bool


def propagate(
    shape: Shape,
    deformation: Deformation,
    field: FieldOfView,
    planes_mm: Array,
    clip: bool = True,
    change: tuple[Tensor, Grid] | None = None,
) -> Propagated:
    """Return a shape's contours on the scan's slices. `change` is added first; `clip` cuts at the field of view."""
    scan = field.grid
    pixel_mm = min(shape.grid.spacing_mm[0], _pixel_mm(float((shape.grid.size * shape.grid.spacing_mm).max()), scan))
    placed = transform_points(np.linalg.inv(deformation.rigid), shape.grid.corners_mm)
    lattice = scan.with_spacing((pixel_mm, pixel_mm, scan.spacing_mm[2]))
    grid = lattice.around(_reach_mm(placed, deformation), 0 if change is None else (20, 20, 0))
    if not clip:  # how much of it lies beyond the slices is not measured
        first = lattice.offset_of(grid)
        stop = (*(first + grid.size)[:2], lattice.shape[0] + END_SLICES)
        grid = grid.overlap(lattice.window((*first[:2], -END_SLICES), stop))
        if grid.is_empty:
            return Propagated(replace(shape.structure, contours=()), True)
    occupancy = deformation.warp(shape.occupancy, shape.grid, grid, 0)
    if change:
        occupancy = (occupancy + resample(*change, grid, 0)).clamp(0, 1)
    level = _level_keeping_volume(occupancy)
    depth_mm = field.depth_mm(grid, occupancy.device)
    truncated = bool((occupancy * (depth_mm < 0)).sum() > TRUNCATED_SHARE * occupancy.sum())
    if clip:
        occupancy = torch.minimum(occupancy, (level + depth_mm / pixel_mm).clamp(min=0))
    traced = trace(Volume(occupancy.cpu().numpy(), grid), shape.structure, planes_mm, level)
    return Propagated(_without_specks(traced, pixel_mm), truncated)


def _without_specks(structure: Structure, pixel_mm: float) -> Structure:
    """Drop loops smaller than a pixel from planes with a large one. They arise where a slice grazes the surface."""
    spans = [(round(loop[0, 2], 2), float(np.ptp(loop, axis=0).max())) for loop in structure.contours]
    crowded = {height for height, span_mm in spans if span_mm > 5 * pixel_mm}
    is_kept = [span_mm > 0.75 * pixel_mm or height not in crowded for height, span_mm in spans]
    return replace(structure, contours=tuple(compress(structure.contours, is_kept)))


def _pixel_mm(span_mm: float, image: Grid) -> float:
    """Return the image's own pixel size, but finer for a marker and coarser for something as large as the body."""
    return float(np.clip(image.spacing_mm[:2].min(), span_mm / 160, max(span_mm / 16, 0.1)))


def _reach_mm(placed: Array, deformation: Deformation) -> Array:
    """Return the corners of a box that holds every point which the field moves into the box around `placed`."""
    low, high = placed.min(0), placed.max(0)
    largest = deformation.field_mm.flatten(1).abs().amax(1).cpu().numpy()
    grid = deformation.grid
    near = grid.overlap(grid.around(placed, largest.max()))
    field = deformation.field_mm if near.is_empty else deformation.field_mm[:, *grid.slices_of(near)]
    least, most = (extreme.cpu().numpy() for extreme in field.flatten(1).aminmax(dim=1))
    return np.array(np.meshgrid(*zip(low - most, high - least, strict=True))).reshape(3, -1).T


def _level_keeping_volume(occupancy: Tensor) -> float:
    """Return the threshold that encloses as many voxels as the partial voxels add up to.

    At one half, interpolation and smoothing would shrink every curved organ and erase a thin one.
    """
    edge = occupancy[(occupancy > 0.01) & (occupancy < 0.99)].cpu().numpy()
    if not len(edge):
        return 0.5
    outside = int(np.clip(round(len(edge) - float(edge.sum())), 0, len(edge) - 1))
    return float(np.clip(np.partition(edge, outside)[outside] - 1e-4, 0.01, 0.6))
