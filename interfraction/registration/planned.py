"""The planning CT as the deformable registration sees it. Nothing here depends on a scan, so a plan keeps it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from interfraction.imaging.grid import AIR_HU, Grid
from interfraction.imaging.resample import blur, dilate, erode, resample
from interfraction.registration.preprocessing import PREPROCESSED_MM, PreprocessedImage

FIELD_MM = 4.0
# The images: soft tissue only, with gas filled in, since it comes and goes.
WINDOW_HU = (-150.0, 160.0)
GAS_CORE_HU, GAS_RIM_HU = -430.0, -240.0
IMAGE_BLUR = 0.5  # in voxels of the level
# The last level's images: the reach of their local mean, their contrast, and the contrast below which they fade.
HIGH_PASS_MM, HIGH_PASS_HU, NOISE_HU = 4.0, 50.0, 25.0
BONE_STIFFNESS = 3.0


@dataclass(frozen=True, eq=False)
class Tissue:
    """A tissue is a region of the planning CT with a stiffness of its own."""

    occupancy: Tensor
    grid: Grid
    stiffness: float
    mobile: bool
    airless: bool = False


class PlanningImages:
    """This derives each image that the registration needs from the planning CT, once."""

    def __init__(self, ct: PreprocessedImage, tissues: Sequence[Tissue], stiffness: float) -> None:
        self.ct, self.tissues, self.usual_stiffness = ct, tissues, stiffness
        self._levels: dict[float, Tensor] = {}

    def image(self, voxel_mm: float) -> Tensor:
        """Return a level's soft-tissue image. It is read at points, so it is blurred as resampling blurs the CBCT."""
        if voxel_mm not in self._levels:
            sigma_mm = np.sqrt((IMAGE_BLUR * voxel_mm) ** 2 + (voxel_mm**2 - PREPROCESSED_MM**2) / 12)
            self._levels[voxel_mm] = blur(self._soft, self.ct.grid, sigma_mm)
        return self._levels[voxel_mm]

    @cached_property
    def _soft(self) -> Tensor:
        return soft_tissue(self.ct.hu, self.ct.body, self.ct.grid, self.gut_hu)

    @cached_property
    def high_pass(self) -> Tensor:
        """Return the high-pass image that the last level matches."""
        return high_pass_of(blur(self.ct.hu, self.ct.grid, 1.5), self.ct.grid)  # blurred as the CBCT is

    @cached_property
    def gut_hu(self) -> float:
        """Return the HU that gas is filled with: that of the patient's soft organs, which contrast may have raised."""
        ct = self.ct
        inside = [
            resample(ct.hu, ct.grid, item.grid, AIR_HU)[item.occupancy > 0.5] for item in self.tissues if item.mobile
        ]
        hu = torch.cat([*inside, ct.hu.new_full((1,), 30)])
        return float(hu[(hu > 0) & (hu < WINDOW_HU[1])].median())

    @cached_property
    def stiffness(self) -> tuple[Tensor, Grid]:
        """Return the stiffness of each point of the planning CT, and the grid that it is on."""
        grid = self.ct.grid.with_spacing(FIELD_MM)
        logarithm = resample((self.ct.hu > 200).float(), self.ct.grid, grid) * float(np.log(BONE_STIFFNESS))
        for tissue in sorted(self.tissues, key=lambda tissue: tissue.stiffness):
            if tissue.stiffness != 1:
                share = resample(tissue.occupancy, tissue.grid, grid, 0)
                logarithm += share * (float(np.log(tissue.stiffness)) - logarithm)
        return self.usual_stiffness * logarithm.exp(), grid


def soft_tissue(hu: Tensor, body: Tensor, grid: Grid, gut_hu: float) -> Tensor:
    """Return an image in the soft-tissue window, with the gas inside the body filled in."""
    # With the blurred rim around it, but not so far that the filling would reach through a thin wall.
    gas = (dilate(body & (hu < GAS_CORE_HU), grid, 2) | (hu < GAS_RIM_HU)) & erode(body, grid, (6, 6, 0))
    return hu.clamp(*WINDOW_HU).masked_fill_(gas, gut_hu).masked_fill_(~body, WINDOW_HU[0] - 100)


def high_pass_of(hu: Tensor, grid: Grid) -> Tensor:
    """Subtract the local mean and scale to one local contrast, so that shading and calibration do not show."""
    high_pass = hu - blur(hu, grid, HIGH_PASS_MM)
    return HIGH_PASS_HU * high_pass * blur(high_pass.square(), grid, HIGH_PASS_MM).add_(NOISE_HU**2).rsqrt_()
