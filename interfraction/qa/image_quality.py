"""How alike two images of one anatomy are: in their HU, and in where their edges lie."""

from dataclasses import dataclass

import numpy as np
import torch
from skimage.metrics import structural_similarity
from torch import Tensor

from interfraction.imaging.grid import AIR_HU, Array, Grid
from interfraction.imaging.resample import blur, sample, tensor, to_unit_cube

HIGHEST_HU = 3000  # PSNR and SSIM take their range from air to this
STEP_MM, HALF_PROFILE, LONGEST_SHIFT = 1.0, 5, 8  # the last two in steps


@dataclass(frozen=True)
class ImageMetrics:
    """These metrics say how closely an image's HU follow those of a reference."""

    mae_hu: float
    psnr_db: float
    ssim: float


def image_metrics(hu: Array, reference_hu: Array, region: Array) -> ImageMetrics:
    """Compare two images on one grid, within a region."""
    ours, theirs = (array.astype(np.float32).clip(AIR_HU, HIGHEST_HU) - AIR_HU for array in (hu, reference_hu))
    errors, span = (ours - theirs)[region], HIGHEST_HU - AIR_HU
    _, local = structural_similarity(ours, theirs, data_range=span, full=True)
    psnr_db = 10 * np.log10(span**2 / max(float(np.square(errors).mean()), 1 / 12))  # HU are whole numbers
    return ImageMetrics(float(np.abs(errors).mean()), float(psnr_db), float(local[region].mean()))


@dataclass(frozen=True, eq=False)
class Edges:
    """These are points on the edges of an image and their normals, as (3, n) in LPS."""

    points_mm: Tensor
    normals: Tensor

    @classmethod
    def of(cls, values: Tensor, grid: Grid, region: Tensor, least_per_mm: float, most: int = 20_000) -> "Edges":
        """Find up to `most` voxels of a region where the values climb steeply."""
        smooth, device = blur(values, grid, 2.0), values.device
        to_lps = tensor(np.linalg.inv(grid.affine[:3, :3]).T, device)
        slopes = torch.einsum("ij,jzyx->izyx", to_lps, torch.stack(torch.gradient(smooth, dim=(2, 1, 0))))
        index = (region & (slopes.square().sum(0) > least_per_mm**2)).nonzero()
        z, y, x = index[:: max(-(-len(index) // most), 1)].T
        affine = tensor(grid.affine, device)
        points_mm = affine[:3, :3] @ torch.stack([x, y, z]).float() + affine[:3, 3:]
        return cls(points_mm, torch.nn.functional.normalize(slopes[:, z, y, x], dim=0))

    def shifts_mm(self, first: Tensor, second: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
        """Return how far along its normal each edge of `first` lies in `second`, and their correlation there."""
        reach, device = HALF_PROFILE + LONGEST_SHIFT, first.device
        along_mm = torch.arange(-reach, reach + 1, device=device) * STEP_MM
        to_unit = tensor(to_unit_cube(grid), device)
        lines_mm = self.points_mm[..., None] + self.normals[..., None] * along_mm
        at = torch.einsum("ij,jnk->ink", to_unit[:3, :3], lines_mm) + to_unit[:3, 3, None, None]
        ours, theirs = sample(blur(torch.stack([first, second]), grid, 1.0), at).unfold(2, 2 * HALF_PROFILE + 1, 1)
        ours, theirs = (part - part.mean(2, keepdim=True) for part in (ours[:, LONGEST_SHIFT, None], theirs))
        # A little noise in the denominator, so that a flat stretch does not match an edge by its shape alone.
        floor = 0.05 * ours.square().sum(2)
        match = (ours * theirs).sum(2) / ((ours.square().sum(2) + floor) * (theirs.square().sum(2) + floor)).sqrt()
        match = match.nan_to_num() * 1.05
        # Of two places that match alike, the nearer.
        lags = torch.arange(-LONGEST_SHIFT, LONGEST_SHIFT + 1, device=device)
        best = (match - 0.004 * lags.abs()).argmax(1, keepdim=True).clamp(1, 2 * LONGEST_SHIFT - 1)
        before, peak, after = (match.gather(1, best + step)[:, 0] for step in (-1, 0, 1))
        between = ((after - before) / (2 * (2 * peak - before - after)).clamp(min=1e-6)).clamp(-1, 1)
        return (best[:, 0] - LONGEST_SHIFT + between) * STEP_MM, peak
