"""Removing a CBCT's shading with the planning CT as a guide."""

import torch
from torch import Tensor

from interfraction.imaging.deformation import Deformation
from interfraction.imaging.grid import AIR_HU, Grid
from interfraction.imaging.resample import blur, erode, resample
from interfraction.registration.preprocessing import PreprocessedCbct, PreprocessedImage

SOFT_TISSUE_HU = (-200, 150)
FILLING_MM = 30.0
LARGEST_STRETCH = 1.7


class Shading:
    """This estimates the smooth gain that makes the CBCT's soft tissue as bright as the CT's. Each call refines it."""

    def __init__(self, cbct: PreprocessedCbct, smoothing_mm: float = 15.0) -> None:
        self._cbct, self._smoothing_mm = cbct, smoothing_mm
        self._grid = grid = cbct.grid.with_spacing(4.0)
        usable = erode(cbct.body, cbct.grid, (4, 4, 0)) & (cbct.depth_mm > 3)
        self._density, inside = resample(torch.stack([cbct.hu - AIR_HU, usable.float()]), cbct.grid, grid)
        self._usable = inside > 0.9
        self._gain: Tensor | None = None

    def corrected(self, ct: PreprocessedImage, deformation: Deformation) -> Tensor:
        """Return the corrected HU on the preprocessed CBCT's grid."""
        return self._corrected(ct, deformation, self._cbct.grid)

    def _corrected(self, ct: PreprocessedImage, deformation: Deformation, part: Grid) -> Tensor:
        planned = deformation.warp(ct.hu, ct.grid, self._grid, AIR_HU)
        soft = self._usable & (planned > SOFT_TISSUE_HU[0]) & (planned < SOFT_TISSUE_HU[1])
        planned -= AIR_HU
        # Today's gas and misplaced bone are outliers; the first pass must allow for the shading itself.
        gain, tolerances_hu = (torch.ones_like(planned), (400, 200)) if self._gain is None else (self._gain, (200,))
        for tolerance_hu in tolerances_hu:
            agreeing = soft & ((self._density * gain - planned).abs() < tolerance_hu)
            near = blur(torch.stack([planned, self._density]) * agreeing, self._grid, self._smoothing_mm)
            wanted, found = near + 0.02 * blur(near, self._grid, FILLING_MM) + 1e-3
            gain = wanted / found
        self._gain = gain
        count = blur(agreeing.float(), self._grid, self._smoothing_mm)
        mean = wanted / (count + 0.02 * blur(count, self._grid, FILLING_MM) + 1e-6)
        # By regression on the CT, so that neither noise nor misalignment can pass for contrast.
        high_pass = (planned - mean) * agreeing
        slope = (high_pass * (self._density * gain - mean)).sum() / (high_pass.square().sum() + 1)
        self._stretch, self._mean_hu = slope.clamp(1, LARGEST_STRETCH), mean + AIR_HU
        density = self._cbct.hu[self._cbct.grid.slices_of(part)] - AIR_HU
        return density.mul_(resample(gain, self._grid, part)).add_(AIR_HU)

    def matched(self, ct: PreprocessedImage, deformation: Deformation, part: Grid) -> Tensor:
        """Return a part of the corrected HU with no more contrast than the CT, since a gain can stretch it."""
        hu = self._corrected(ct, deformation, part)
        return torch.lerp(resample(self._mean_hu, self._grid, part), hu, 1 / self._stretch)
