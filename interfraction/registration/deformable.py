"""Deformable registration: a smooth displacement field, found coarse to fine."""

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
    resample,
    sample,
    to_unit_cube,
)
from interfraction.registration.descent import ImageTerm, Level, descend
from interfraction.registration.shading import Shading
from interfraction.registration.working import WORKING_MM, Working, WorkingCbct

LEVELS = (Level(8, 16, 30, False), Level(5, 12, 25, False), Level(3.5, 8, 30, True), Level(3, 7, 20, True))
DETAIL = Level(3, 7, 15, step=0.2, remembered=0)
FIELD_MM = 4.0
RIM_MM = 4.0  # of the field of view, where the image is not used
ORGAN_MARGIN_MM = 25.0
# The images: soft tissue only, with gas filled in, since it comes and goes.
WINDOW_HU = (-150.0, 160.0)
GAS_BELOW_HU = -300.0
IMAGE_BLUR = 0.5  # in voxels of the level
# The last level's images: the reach of their local mean, their contrast, and the contrast below which they fade.
DETAIL_MM, DETAIL_HU, NOISE_HU = 4.0, 50.0, 25.0
AGREEMENT = (0.5, 0.7)  # the local correlation of the two over which that level gains its say
BONE_STIFFNESS = 3.0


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
        weight = resample(seen, cbct.grid, grid) * _within_ends(coordinates, ct.grid)
        images = ImageTerm(fixed, moving, weight, coordinates, to_unit_cube(ct.grid) @ start.rigid, grid, control)
        update = descend(
            images,
            resample(deformation.field_mm, deformation.grid, control),
            stiffness * deformation.warp(stiffness_map, stiffness_grid, control),
            control,
            level,
        )
        deformation = deformation.plus(_spread(update, control, deformation.grid, fade=level.organs_only))
    corrected_hu = shading.corrected(ct, deformation)
    deformation = _fit_detail(cbct, corrected_hu, ct, deformation, (stiffness * stiffness_map, stiffness_grid))
    return _calm_beyond_view(deformation, cbct), corrected_hu


def _fit_detail(
    cbct: WorkingCbct, today_hu: Tensor, ct: Working, deformation: Deformation, stiffness: tuple[Tensor, Grid]
) -> Deformation:
    """A last level on every edge, bone and skin too. The window of the others would shift a blurred edge."""
    grid = cbct.grid.with_spacing(DETAIL.voxel_mm)
    control, planned_hu = grid.with_spacing(DETAIL.control_mm), deformation.warp(ct.hu, ct.grid, cbct.grid, AIR_HU)
    gas = erode(cbct.body, cbct.grid, (6, 6, 0)) & (torch.minimum(today_hu, planned_hu) < GAS_BELOW_HU)
    usable = (cbct.depth_mm > 2 * RIM_MM) & dilate(cbct.body, cbct.grid, 4) & ~dilate(gas, cbct.grid, 4)
    fixed = _detail(blur(resample(today_hu, cbct.grid, grid), grid, 1.0), grid)
    moving = _detail(blur(ct.hu, ct.grid, 1.5), ct.grid)  # also for the CBCT's own blur and its resampling
    coordinates = deformation.coordinates(ct.grid, grid)
    weight = resample(usable.float(), cbct.grid, grid) * _within_ends(coordinates, ct.grid)
    # Bowel contents and streaks have no counterpart in the plan, and would be matched all the same.
    warped = sample(moving, coordinates)
    common, energy = blur(torch.stack([2 * fixed * warped, fixed.square() + warped.square()]) * weight, grid, 10)
    weight *= ((common / (energy + 1) - AGREEMENT[0]) / (AGREEMENT[1] - AGREEMENT[0])).clamp(0, 1)
    to_moving = to_unit_cube(ct.grid) @ deformation.rigid
    images = ImageTerm(fixed, moving, weight, coordinates, to_moving, grid, control, has_mean=False)
    so_far_mm = resample(deformation.field_mm, deformation.grid, control)
    update = descend(images, so_far_mm, deformation.warp(*stiffness, control), control, DETAIL)
    return deformation.plus(resample(update, control, deformation.grid))


def _detail(hu: Tensor, grid: Grid) -> Tensor:
    """Less its local mean, and scaled to one local contrast, so that shading and calibration do not show."""
    detail = hu - blur(hu, grid, DETAIL_MM)
    return DETAIL_HU * detail * blur(detail.square(), grid, DETAIL_MM).add_(NOISE_HU**2).rsqrt_()


def _within_ends(coordinates: Tensor, ct: Grid) -> Tensor:
    return coordinates[2].abs() < 1 - 1 / ct.shape[0]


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
    sums = torch.cat([field_mm * known, known[None]])
    sums = blur(sums, grid, 25) + 8 * blur(sums, grid, 8)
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
