"""Deformable registration: a smooth displacement field, found coarse to fine by Adam.

The gradient is written out, with the warped image's own central differences in place of a second interpolation.
That halves the cost of a step and makes it deterministic on CUDA.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from interfraction.imaging.deformation import Deformation
from interfraction.imaging.grid import AIR_HU, Grid, transform_points
from interfraction.imaging.resample import (
    blur,
    dilate,
    erode,
    interpolation_weights,
    resample,
    sample,
    tensor,
    to_unit_cube,
)
from interfraction.imaging.separable import Band, along_axes
from interfraction.registration.shading import Shading
from interfraction.registration.working import WORKING_MM, Working, WorkingCbct


@dataclass(frozen=True)
class Level:
    voxel_mm: float
    control_mm: float
    steps: int
    organs_only: bool


LEVELS = (Level(8, 16, 30, False), Level(5, 12, 25, False), Level(3.5, 8, 30, True), Level(3, 7, 20, True))
FIELD_MM = 4.0
RIM_MM = 4.0  # of the field of view, where the image is not used
ORGAN_MARGIN_MM = 25.0
# The images: soft tissue only, with gas filled in, since it comes and goes.
WINDOW_HU = (-150.0, 160.0)
GAS_BELOW_HU = -300.0
IMAGE_BLUR = 0.5  # in voxels of the level
# The loss: log(1 + (d / OUTLIER_HU)^2) of the difference d, less its local mean.
LOCAL_MEAN_MM, OUTLIER_HU = 20.0, 20.0
# The penalties, on first and second derivatives of the field.
STRETCHING, BENDING_MM2, BONE_STIFFNESS = 0.35, 50.0, 3.0
SWELLING = 0.3  # the penalty on a change of volume, for each unit of stiffness above the usual
REMEMBERED = 0.6  # how much of the coarser levels' strain still counts: a bladder may double, a step at a time
FIELD_BLUR = 1.0  # in control spacings
STEP = 0.25  # in voxels of the level


@dataclass(frozen=True, eq=False)
class Tissue:
    """A region of the planning CT with a stiffness of its own."""

    occupancy: Tensor
    grid: Grid
    stiffness: float
    mobile: bool


def register(
    cbct: WorkingCbct, ct: Working, start: Deformation, tissues: Sequence[Tissue], stiffness: float
) -> tuple[Deformation, Tensor]:
    """The deformation that lays the planning CT on the CBCT, and the CBCT's HU without its shading."""
    ct = ct.cropped(ct.grid.around(transform_points(start.rigid, cbct.grid.corners_mm), 40))
    gut_hu = _gut_hu(ct, tissues)
    planned = _soft_tissue(ct.hu, ct.body, ct.grid, gut_hu)
    stiffness_map, stiffness_grid = _stiffness_map(ct, tissues)
    organs = _organ_region(cbct.grid, start, tissues)
    seen = (cbct.depth_mm > RIM_MM).float()
    shading, deformation = Shading(cbct), start
    for level in LEVELS:
        grid = (organs if level.organs_only else cbct.grid).with_spacing(level.voxel_mm)
        control = grid.with_spacing(level.control_mm)
        today = _soft_tissue(shading.matched(ct, deformation), cbct.body, cbct.grid, gut_hu)
        sigma_mm = IMAGE_BLUR * level.voxel_mm
        fixed = blur(resample(today, cbct.grid, grid), grid, sigma_mm)
        # The planning CT is read at points, so it gets here the averaging that resampling gave the CBCT.
        moving = blur(planned, ct.grid, np.sqrt(sigma_mm**2 + (level.voxel_mm**2 - WORKING_MM**2) / 12))
        coordinates = deformation.coordinates(ct.grid, grid)
        weight = resample(seen, cbct.grid, grid) * (coordinates[2].abs() < 1 - 1 / ct.grid.shape[0])
        images = _ImageTerm(fixed, moving, weight, coordinates, to_unit_cube(ct.grid) @ start.rigid, grid, control)
        update = _descend(
            images,
            resample(deformation.field_mm, deformation.grid, control),
            stiffness * deformation.warp(stiffness_map, stiffness_grid, control),
            control,
            level,
        )
        deformation = deformation.plus(_spread(update, control, deformation.grid, fade=level.organs_only))
    deformation = _calm_beyond_view(deformation, cbct)
    return deformation, shading.corrected(ct, deformation)


class _ImageTerm:
    """The gradient of the image loss with respect to an update of the field at the control points."""

    def __init__(
        self,
        fixed: Tensor,
        moving: Tensor,
        weight: Tensor,
        coordinates: Tensor,
        to_moving: np.ndarray,
        grid: Grid,
        control: Grid,
    ) -> None:
        device = fixed.device
        self.fixed, self.moving, self.weight, self.coordinates, self.grid = fixed, moving, weight, coordinates, grid
        self.share = 1 / (blur(weight, grid, LOCAL_MEAN_MM) + 1e-3)
        self.to_moving = tensor(to_moving[:3, :3], device)
        weights = interpolation_weights(control, grid)
        self.up, self.down = [Band.of(w, device) for w in weights], [Band.of(w.T, device) for w in weights]
        per_control_point = grid.voxel_cc / control.voxel_cc
        self.to_lps = tensor(np.linalg.inv(grid.affine[:3, :3]).T * per_control_point / OUTLIER_HU, device)
        self.slopes = torch.zeros(3, *grid.shape, device=device)

    def gradient(self, update_mm: Tensor) -> Tensor:
        steps = along_axes(torch.einsum("ij,jzyx->izyx", self.to_moving, update_mm), self.up)
        warped = sample(self.moving, steps.add_(self.coordinates))
        difference = self._high_pass(warped - self.fixed).div_(OUTLIER_HU)
        pull = self._high_pass(difference / difference.square().add_(1)).mul_(self.weight)
        torch.sub(warped[:, :, 2:], warped[:, :, :-2], out=self.slopes[0, :, :, 1:-1])
        torch.sub(warped[:, 2:], warped[:, :-2], out=self.slopes[1, :, 1:-1])
        torch.sub(warped[2:], warped[:-2], out=self.slopes[2, 1:-1])
        return torch.einsum("ij,jzyx->izyx", self.to_lps, along_axes(self.slopes.mul_(pull), self.down))

    def _high_pass(self, values: Tensor) -> Tensor:
        return values.addcmul_(blur(values * self.weight, self.grid, LOCAL_MEAN_MM), self.share, value=-1)


def _descend(images: _ImageTerm, so_far_mm: Tensor, stiffness: Tensor, control: Grid, level: Level) -> Tensor:
    sigma_mm = FIELD_BLUR * level.control_mm
    between = [_pairs(stiffness, axis).mean(0) * STRETCHING for axis in (-3, -2, -1)]
    solid = (stiffness - stiffness.median()).clamp(min=0) * SWELLING
    raw, momentum, energy = (torch.zeros_like(so_far_mm) for _ in range(3))
    for step in range(1, level.steps + 1):
        update_mm = blur(raw, control, sigma_mm)
        gradient = images.gradient(update_mm)
        _add_penalties(gradient, REMEMBERED * so_far_mm + update_mm, between, level.control_mm)
        _add_volume_penalty(gradient, so_far_mm + update_mm, solid, level.control_mm)
        gradient = blur(gradient, control, sigma_mm)
        momentum.lerp_(gradient, 0.15)
        energy.lerp_(gradient.square(), 0.01)
        length_mm = STEP * level.voxel_mm * min(1, 2.1 - 2 * step / level.steps)
        raw.addcdiv_(momentum, (energy / (1 - 0.99**step)).sqrt_().add_(0.003), value=-length_mm / (1 - 0.85**step))
    return blur(raw, control, sigma_mm)


def _add_penalties(gradient: Tensor, field_mm: Tensor, between: list[Tensor], spacing_mm: float) -> None:
    """Add the gradients of the stretching and bending energies, one axis at a time."""
    for axis, stiffness in zip((-3, -2, -1), between, strict=True):
        strain = field_mm.diff(dim=axis) / spacing_mm
        stress = strain * stiffness
        _add_adjoint_difference(stress, strain.diff(dim=axis), axis, STRETCHING * BENDING_MM2 / spacing_mm**2)
        _add_adjoint_difference(gradient, stress, axis, 2 / spacing_mm)


def _add_volume_penalty(gradient: Tensor, field_mm: Tensor, solid: Tensor, spacing_mm: float) -> None:
    """Add the gradient of the squared divergence: stiff organs and bone keep their volume."""
    inner, axes = (slice(1, -1),) * 3, (2, 1, 0)
    sides = [[(*inner[:axis], side, *inner[axis + 1 :]) for side in (slice(2, None), slice(-2))] for axis in axes]
    swelling = sum(field_mm[k][after] - field_mm[k][before] for k, (after, before) in enumerate(sides))
    pressure = solid[inner] * swelling / (2 * spacing_mm**2)
    for k, (after, before) in enumerate(sides):
        gradient[k][after] += pressure
        gradient[k][before] -= pressure


def _add_adjoint_difference(total: Tensor, differences: Tensor, axis: int, scale: float) -> None:
    count = differences.shape[axis]
    total.narrow(axis, 0, count).sub_(differences, alpha=scale)
    total.narrow(axis, 1, count).add_(differences, alpha=scale)


def _pairs(values: Tensor, axis: int) -> Tensor:
    count = values.shape[axis] - 1
    return torch.stack([values.narrow(axis, 0, count), values.narrow(axis, 1, count)])


def _spread(update_mm: Tensor, control: Grid, grid: Grid, fade: bool) -> Tensor:
    """An update on the field's grid. One that covers only the organs fades out around them, leaving no step."""
    spread = resample(update_mm, control, grid)
    if not fade:
        return spread
    covered = resample(torch.ones_like(update_mm[0]), control, grid, 0)
    return spread * (2 * blur(covered, grid, 8)).clamp(max=1)


def _calm_beyond_view(deformation: Deformation, cbct: WorkingCbct) -> Deformation:
    """Where nothing was imaged, let the field fade into the mean of the imaged tissue nearby, and then to nothing."""
    grid, field_mm = deformation.grid, deformation.field_mm
    depth_mm, body = resample(torch.stack([cbct.depth_mm, cbct.body.float()]), cbct.grid, grid)
    known = body * (depth_mm > RIM_MM)
    sums = blur(torch.cat([field_mm * known, known[None]]), grid, 25)
    share = blur(((2 * RIM_MM - depth_mm) / (3 * RIM_MM)).clamp(0, 1), grid, 3)
    return deformation.plus((sums[:3] / (sums[3] + 0.2) - field_mm) * share)


def _soft_tissue(hu: Tensor, body: Tensor, grid: Grid, gut_hu: float) -> Tensor:
    gas = dilate(body & (hu < GAS_BELOW_HU), grid, 2) & erode(body, grid, (6, 6, 0))
    return hu.clamp(*WINDOW_HU).masked_fill_(gas, gut_hu).masked_fill_(~body, WINDOW_HU[0] - 100)


def _gut_hu(ct: Working, tissues: Sequence[Tissue]) -> float:
    """What gas is filled with: the HU of the patient's own soft organs, which contrast may have raised."""
    inside = [
        resample(ct.hu, ct.grid, tissue.grid, AIR_HU)[tissue.occupancy > 0.5] for tissue in tissues if tissue.mobile
    ]
    hu = torch.cat([*inside, ct.hu.new_full((1,), 30)])
    return float(hu[(hu > 0) & (hu < WINDOW_HU[1])].median())


def _stiffness_map(ct: Working, tissues: Sequence[Tissue]) -> tuple[Tensor, Grid]:
    grid = ct.grid.with_spacing(FIELD_MM)
    logarithm = resample((ct.hu > 200).float(), ct.grid, grid) * float(np.log(BONE_STIFFNESS))
    for tissue in sorted(tissues, key=lambda tissue: tissue.stiffness):
        if tissue.stiffness != 1:
            share = resample(tissue.occupancy, tissue.grid, grid, 0)
            logarithm += share * (float(np.log(tissue.stiffness)) - logarithm)
    return logarithm.exp(), grid


def _organ_region(grid: Grid, start: Deformation, tissues: Sequence[Tissue]) -> Grid:
    corners = [tissue.grid.corners_mm for tissue in tissues if tissue.mobile]
    if not corners:
        return grid
    placed = transform_points(np.linalg.inv(start.rigid), np.concatenate(corners))
    region = grid.overlap(grid.around(placed, ORGAN_MARGIN_MM))
    return region if (region.size * region.spacing_mm).min() > ORGAN_MARGIN_MM else grid
