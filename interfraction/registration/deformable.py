"""Deformable registration: a smooth displacement field, found coarse to fine."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from interfraction.imaging.deformation import Deformation
from interfraction.imaging.grid import Grid, transform_points
from interfraction.imaging.resample import blur, dilate, erode, resample, sample, to_unit_cube
from interfraction.registration.optimiser import ImageTerm, Level, optimise, shape_term
from interfraction.registration.planned import IMAGE_BLUR, PlanningImages, Tissue, high_pass_of, soft_tissue
from interfraction.registration.preprocessing import PreprocessedCbct
from interfraction.registration.shading import Shading

ROUGH = Level(8, 16, 30), Level(5, 12, 25), Level(3.5, 8, 30, organs_only=True)
FINE = Level(3, 7, 20, organs_only=True)
HIGH_PASS = Level(3, 7, 10, step=0.25, remembered=0)
RIM_MM = 4.0  # of the field of view, where the image is not used
ORGAN_MARGIN_MM = 25.0
GAS_BELOW_HU = -300.0
AGREEMENT = (0.5, 0.7)  # the range of local correlation over which the high-pass level's weight rises from 0 to 1
SOLID_STIFFNESS = 2.4
GAS_WEIGHT = 8.0  # against the images, where an airless organ lies on gas
GAS_MM = 5.0
Interrupt = Callable[[], object]  # called between levels; it raises if the work is no longer wanted
Terms = Callable[[Grid], list[ImageTerm]]  # for a grid of control points


class Registration:
    """This registers one CBCT to its plan, in stages between which contours can guide the field."""

    def __init__(
        self, cbct: PreprocessedCbct, planned: PlanningImages, start: Deformation, interrupt: Interrupt = str
    ) -> None:
        self.cbct, self.ct, self.start, self._planned, self._interrupt = cbct, planned.ct, start, planned, interrupt
        self.organs, self._shading = _organ_region(cbct.grid, start, planned.tissues), Shading(cbct)
        self._airless = [tissue for tissue in planned.tissues if tissue.airless]

    def rough(self) -> Deformation:
        """Return the deformation after the coarse levels."""
        deformation = self.start
        for level in ROUGH:
            deformation = self.fit(deformation, level)
        return deformation

    def finish(
        self, deformation: Deformation, more: Terms = lambda _: [], free_mm: Tensor | float = 0.0
    ) -> tuple[Deformation, Tensor]:
        """Run the fine levels, and return the final deformation with the CBCT's shading-corrected HU."""
        deformation = self.fit(deformation, FINE, more, free_mm)
        corrected_hu = self._shading.corrected(self.ct, deformation)
        return _extrapolate_beyond_view(self._fit_high_pass(deformation, corrected_hu), self.cbct), corrected_hu

    def fit(
        self, deformation: Deformation, level: Level, more: Terms = lambda _: [], free_mm: Tensor | float = 0.0
    ) -> Deformation:
        """Fit one level on soft tissue, with any `more` terms. The part `free_mm` of the field costs no strain."""
        cbct, ct = self.cbct, self.ct
        grid = (self.organs if level.organs_only else cbct.grid).with_spacing(level.voxel_mm)
        control, sigma_mm = grid.with_spacing(level.control_mm), IMAGE_BLUR * level.voxel_mm
        part = cbct.grid.overlap(cbct.grid.around(grid.corners_mm, 12))
        hu = self._shading.matched(ct, deformation, part)
        today = soft_tissue(hu, cbct.body[cbct.grid.slices_of(part)], part, self._planned.gut_hu)
        fixed, moving = blur(resample(today, part, grid), grid, sigma_mm), self._planned.image(level.voxel_mm)
        coordinates = deformation.coordinates(ct.grid, grid)
        weight = resample((cbct.depth_mm > RIM_MM).float(), cbct.grid, grid) * _within_ends(coordinates, ct.grid)
        images = ImageTerm(fixed, moving, weight, coordinates, to_unit_cube(ct.grid) @ deformation.rigid, grid, control)
        terms = [images, *more(control)]
        if self._airless and level.organs_only:
            # Filled in, the gas of a bowel would pass for the bladder beside it.
            coarse = grid.with_spacing(max(level.voxel_mm, GAS_MM))
            gas = resample(resample(self._gas, cbct.grid, grid) * weight, grid, coarse) * GAS_WEIGHT
            terms += [
                shape_term(t.occupancy, t.grid, torch.zeros_like(gas), gas, deformation, coarse, control)
                for t in self._airless
            ]
        return self._updated(deformation, terms, control, level, free_mm)

    def is_solid(self, deformation: Deformation, grid: Grid) -> Tensor:
        """Return where, on a grid in the scan, the deformed plan has bone or a stiff organ."""
        return deformation.warp(*self._planned.stiffness, grid) > self._planned.usual_stiffness * SOLID_STIFFNESS

    def agreement(self, deformation: Deformation, today_hu: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
        """Return the product of the two high-pass images, and their energy. The ratio of the sums is a correlation."""
        fixed, coordinates, weight = self._high_pass_inputs(deformation, today_hu, grid)
        return _products(fixed, sample(self._planned.high_pass, coordinates), weight)

    def _high_pass_inputs(
        self, deformation: Deformation, today_hu: Tensor, grid: Grid
    ) -> tuple[Tensor, Tensor, Tensor]:
        cbct, ct, coordinates = self.cbct, self.ct, deformation.coordinates(self.ct.grid, grid)
        hu = resample(today_hu, cbct.grid, grid)
        inner, near, depth_mm = resample(self._regions, cbct.grid, grid)
        gas = (inner > 0.5) & (torch.minimum(hu, sample(ct.hu, coordinates)) < GAS_BELOW_HU)
        weight = near * ((depth_mm > 2 * RIM_MM) & ~dilate(gas, grid, 4) & _within_ends(coordinates, ct.grid))
        return high_pass_of(blur(hu, grid, 1.0), grid), coordinates, weight

    @cached_property
    def _gas(self) -> Tensor:
        return (self.cbct.body & (self.cbct.hu < GAS_BELOW_HU)).float()

    @cached_property
    def _regions(self) -> Tensor:
        body, grid = self.cbct.body, self.cbct.grid
        return torch.stack([erode(body, grid, (6, 6, 0)), dilate(body, grid, 4), self.cbct.depth_mm])

    def _fit_high_pass(self, deformation: Deformation, today_hu: Tensor) -> Deformation:
        """Fit a last level on every edge, bone and skin too. The others' HU window would shift a blurred edge."""
        grid, moving = self.cbct.grid.with_spacing(HIGH_PASS.voxel_mm), self._planned.high_pass
        control = grid.with_spacing(HIGH_PASS.control_mm)
        fixed, coordinates, weight = self._high_pass_inputs(deformation, today_hu, grid)
        # Bowel contents and streaks have no counterpart in the plan, and would be matched all the same.
        common, energy = blur(torch.stack(_products(fixed, sample(moving, coordinates), weight)), grid, 10)
        weight *= ((common / (energy + 1) - AGREEMENT[0]) / (AGREEMENT[1] - AGREEMENT[0])).clamp(0, 1)
        to_moving = to_unit_cube(self.ct.grid) @ deformation.rigid
        images = ImageTerm(fixed, moving, weight, coordinates, to_moving, grid, control, has_mean=False)
        return self._updated(deformation, [images], control, HIGH_PASS)

    def _updated(
        self,
        deformation: Deformation,
        terms: list[ImageTerm],
        control: Grid,
        level: Level,
        free_mm: Tensor | float = 0.0,
    ) -> Deformation:
        self._interrupt()
        so_far_mm = resample(deformation.field_mm - free_mm, deformation.grid, control)
        update = optimise(terms, so_far_mm, deformation.warp(*self._planned.stiffness, control), control, level)
        return deformation.plus(_spread(update, control, deformation.grid, fade=level.organs_only))


def _products(fixed: Tensor, warped: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return 2 * fixed * warped * weight, (fixed.square() + warped.square()) * weight


def _within_ends(coordinates: Tensor, ct: Grid) -> Tensor:
    return coordinates[2].abs() < 1 - 1 / ct.shape[0]


def _spread(update_mm: Tensor, control: Grid, grid: Grid, fade: bool) -> Tensor:
    """Resample an update onto the field's grid. One that covers only the organs fades out, leaving no step."""
    spread = resample(update_mm, control, grid)
    if not fade:
        return spread
    covered = resample(torch.ones_like(update_mm[0]), control, grid, 0)
    return spread * (2 * blur(covered, grid, 8)).clamp(max=1)


def _extrapolate_beyond_view(deformation: Deformation, cbct: PreprocessedCbct) -> Deformation:
    """Where nothing was imaged, let the field fade into the mean of the imaged tissue nearby, and then to nothing."""
    grid, field_mm = deformation.grid, deformation.field_mm
    depth_mm, body = resample(torch.stack([cbct.depth_mm, cbct.body.float()]), cbct.grid, grid)
    known = body * (depth_mm > RIM_MM)
    sums = torch.cat([field_mm * known, known[None]])
    sums = blur(sums, grid, 25) + 8 * blur(sums, grid, 8)
    share = blur(((2 * RIM_MM - depth_mm) / (3 * RIM_MM)).clamp(0, 1), grid, 3)
    return deformation.plus((sums[:3] / (sums[3] + 0.2) - field_mm) * share)


def _organ_region(grid: Grid, start: Deformation, tissues: Sequence[Tissue]) -> Grid:
    corners = [tissue.grid.corners_mm for tissue in tissues if tissue.mobile]
    if not corners:
        return grid
    placed = transform_points(np.linalg.inv(start.rigid), np.concatenate(corners))
    region = grid.overlap(grid.around(placed, ORGAN_MARGIN_MM))
    return region if (region.size * region.spacing_mm).min() > ORGAN_MARGIN_MM else grid
