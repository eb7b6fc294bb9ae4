"""Deformable registration: a smooth displacement field, found coarse to fine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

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
from interfraction.registration.descent import ImageTerm, Level, descend, shape_term
from interfraction.registration.shading import Shading
from interfraction.registration.working import WORKING_MM, Working, WorkingCbct

ROUGH = Level(8, 16, 30), Level(5, 12, 25), Level(3.5, 8, 30, organs_only=True)
FINE = Level(3, 7, 20, organs_only=True)
DETAIL = Level(3, 7, 15, step=0.2, remembered=0)
FIELD_MM = 4.0
RIM_MM = 4.0  # of the field of view, where the image is not used
ORGAN_MARGIN_MM = 25.0
# The images: soft tissue only, with gas filled in, since it comes and goes.
WINDOW_HU = (-150.0, 160.0)
GAS_CORE_HU, GAS_BELOW_HU, GAS_RIM_HU = -430.0, -300.0, -240.0
IMAGE_BLUR = 0.5  # in voxels of the level
# The last level's images: the reach of their local mean, their contrast, and the contrast below which they fade.
DETAIL_MM, DETAIL_HU, NOISE_HU = 4.0, 50.0, 25.0
AGREEMENT = (0.5, 0.7)  # the local correlation of the two over which that level gains its say
BONE_STIFFNESS, SOLID_STIFFNESS = 3.0, 2.4
GAS_WEIGHT = 8.0  # against the images, where an airless organ lies on gas
Terms = Callable[[Grid], list[ImageTerm]]  # for a grid of control points


@dataclass(frozen=True, eq=False)
class Tissue:
    """A region of the planning CT with a stiffness of its own."""

    occupancy: Tensor
    grid: Grid
    stiffness: float
    mobile: bool
    airless: bool = False


class Registration:
    """Two scans made ready to be compared, in stages between which the field can be steered."""

    def __init__(
        self, cbct: WorkingCbct, ct: Working, start: Deformation, tissues: Sequence[Tissue], stiffness: float
    ) -> None:
        self.cbct, self.start, self.organs = cbct, start, _organ_region(cbct.grid, start, tissues)
        self.ct = ct = ct.cropped(ct.grid.around(transform_points(start.rigid, cbct.grid.corners_mm), 40))
        self._gut_hu, self._shading = _gut_hu(ct, tissues), Shading(cbct)
        self._planned = _soft_tissue(ct.hu, ct.body, ct.grid, self._gut_hu)
        self._planned_detail = _detail(blur(ct.hu, ct.grid, 1.5), ct.grid)  # blurred as the CBCT is
        self._airless = [tissue for tissue in tissues if tissue.airless]
        relative, grid = _stiffness_map(ct, tissues)
        self._stiffness, self._solid = (stiffness * relative, grid), stiffness * SOLID_STIFFNESS

    def rough(self) -> Deformation:
        deformation = self.start
        for level in ROUGH:
            deformation = self.fit(deformation, level)
        return deformation

    def finish(
        self, deformation: Deformation, more: Terms = lambda _: [], free_mm: Tensor | float = 0.0
    ) -> tuple[Deformation, Tensor]:
        """The deformation that lays the planning CT on the CBCT, and the CBCT's HU without its shading."""
        deformation = self.fit(deformation, FINE, more, free_mm)
        corrected_hu = self._shading.corrected(self.ct, deformation)
        return _calm_beyond_view(self._fit_detail(deformation, corrected_hu), self.cbct), corrected_hu

    def fit(
        self,
        deformation: Deformation,
        level: Level,
        more: Terms = lambda _: [],
        free_mm: Tensor | float = 0.0,
    ) -> Deformation:
        """One level on soft tissue, with any `more` terms. The part `free_mm` of the field costs no strain."""
        cbct, ct = self.cbct, self.ct
        grid = (self.organs if level.organs_only else cbct.grid).with_spacing(level.voxel_mm)
        control, sigma_mm = grid.with_spacing(level.control_mm), IMAGE_BLUR * level.voxel_mm
        today = _soft_tissue(self._shading.matched(ct, deformation), cbct.body, cbct.grid, self._gut_hu)
        fixed = blur(resample(today, cbct.grid, grid), grid, sigma_mm)
        # The planning CT is read at points, so it gets here the averaging that resampling gave the CBCT.
        moving = blur(self._planned, ct.grid, np.sqrt(sigma_mm**2 + (level.voxel_mm**2 - WORKING_MM**2) / 12))
        coordinates = deformation.coordinates(ct.grid, grid)
        weight = resample((cbct.depth_mm > RIM_MM).float(), cbct.grid, grid) * _within_ends(coordinates, ct.grid)
        images = ImageTerm(fixed, moving, weight, coordinates, to_unit_cube(ct.grid) @ deformation.rigid, grid, control)
        terms = [images, *more(control)]
        if self._airless and level.organs_only:
            # Filled in, the gas of a bowel would pass for the bladder beside it.
            gas = resample(self._gas, cbct.grid, grid) * weight * GAS_WEIGHT
            terms += [
                shape_term(t.occupancy, t.grid, torch.zeros_like(gas), gas, deformation, grid, control)
                for t in self._airless
            ]
        return self._updated(deformation, terms, control, level, free_mm)

    def is_solid(self, deformation: Deformation, grid: Grid) -> Tensor:
        return deformation.warp(*self._stiffness, grid) > self._solid

    def agreement(self, deformation: Deformation, today_hu: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
        """The product of the two scans' detail, and its energy. The ratio of their sums is a correlation."""
        fixed, coordinates, weight = self._details(deformation, today_hu, grid)
        return _products(fixed, sample(self._planned_detail, coordinates), weight)

    def _details(self, deformation: Deformation, today_hu: Tensor, grid: Grid) -> tuple[Tensor, Tensor, Tensor]:
        cbct, ct, coordinates = self.cbct, self.ct, deformation.coordinates(self.ct.grid, grid)
        hu = resample(today_hu, cbct.grid, grid)
        inner, near, depth_mm = resample(self._places, cbct.grid, grid)
        gas = (inner > 0.5) & (torch.minimum(hu, sample(ct.hu, coordinates)) < GAS_BELOW_HU)
        weight = near * ((depth_mm > 2 * RIM_MM) & ~dilate(gas, grid, 4) & _within_ends(coordinates, ct.grid))
        return _detail(blur(hu, grid, 1.0), grid), coordinates, weight

    @cached_property
    def _gas(self) -> Tensor:
        return (self.cbct.body & (self.cbct.hu < GAS_BELOW_HU)).float()

    @cached_property
    def _places(self) -> Tensor:
        body, grid = self.cbct.body, self.cbct.grid
        return torch.stack([erode(body, grid, (6, 6, 0)), dilate(body, grid, 4), self.cbct.depth_mm])

    def _fit_detail(self, deformation: Deformation, today_hu: Tensor) -> Deformation:
        """A last level on every edge, bone and skin too. The window of the others would shift a blurred edge."""
        grid, moving = self.cbct.grid.with_spacing(DETAIL.voxel_mm), self._planned_detail
        control, (fixed, coordinates, weight) = (
            grid.with_spacing(DETAIL.control_mm),
            self._details(deformation, today_hu, grid),
        )
        # Bowel contents and streaks have no counterpart in the plan, and would be matched all the same.
        common, energy = blur(torch.stack(_products(fixed, sample(moving, coordinates), weight)), grid, 10)
        weight *= ((common / (energy + 1) - AGREEMENT[0]) / (AGREEMENT[1] - AGREEMENT[0])).clamp(0, 1)
        to_moving = to_unit_cube(self.ct.grid) @ deformation.rigid
        images = ImageTerm(fixed, moving, weight, coordinates, to_moving, grid, control, has_mean=False)
        return self._updated(deformation, [images], control, DETAIL)

    def _updated(
        self,
        deformation: Deformation,
        terms: list[ImageTerm],
        control: Grid,
        level: Level,
        free_mm: Tensor | float = 0.0,
    ) -> Deformation:
        so_far_mm = resample(deformation.field_mm - free_mm, deformation.grid, control)
        update = descend(terms, so_far_mm, deformation.warp(*self._stiffness, control), control, level)
        return deformation.plus(_spread(update, control, deformation.grid, fade=level.organs_only))


def _products(fixed: Tensor, warped: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return 2 * fixed * warped * weight, (fixed.square() + warped.square()) * weight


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
    # With the blurred rim around it, but not so far that the filling would reach through a thin wall.
    gas = (dilate(body & (hu < GAS_CORE_HU), grid, 2) | (hu < GAS_RIM_HU)) & erode(body, grid, (6, 6, 0))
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
