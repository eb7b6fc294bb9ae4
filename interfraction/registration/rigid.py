"""Rigid alignment from the images alone, and a score for any alignment."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.fft import next_fast_len
from scipy.spatial.transform import Rotation
from torch import Tensor

from interfraction.imaging.grid import Array, Grid, transform_points
from interfraction.imaging.resample import blur, erode, resample, sample, tensor, to_unit_cube
from interfraction.registration.preprocessing import PreprocessedCbct, PreprocessedImage

FINE_MM, COARSE_MM = 3.0, 6.0
CANDIDATES = 4  # vertebrae repeat, so the highest peak of the coarse search is not always the right one
APART_MM = 15.0
MOST_POINTS, COARSE_POINTS, MOST_STEPS = 40_000, 10_000, 15


@dataclass(frozen=True, eq=False)
class Alignment:
    """This is the best rigid alignment that the images show, with its score."""

    matrix: Array  # from the scan into the plan
    similarity: float
    runner_up: float = 0.0  # the similarity of the best alignment elsewhere


@dataclass(frozen=True, eq=False)
class HighPassImage:
    """This shows bone and soft-tissue edges, free of shading, gas and the outline, which change from day to day."""

    values: Tensor
    weight: Tensor
    grid: Grid

    @classmethod
    def of(cls, scan: PreprocessedImage) -> Self:
        """Filter the tissue inside the body, and for a CBCT inside the field of view."""
        grid = scan.grid.with_spacing(FINE_MM)
        usable = erode(scan.body, scan.grid, (4, 4, 0))
        if isinstance(scan, PreprocessedCbct):
            usable &= scan.depth_mm > 5
        hu, inside = resample(torch.stack([scan.hu.clamp(max=900), usable.float()]), scan.grid, grid)
        weight = ((inside > 0.9) & (hu > -400)).float()
        total, count = blur(torch.stack([hu * weight, weight]), grid, 12)
        return cls(blur((hu - total / (count + 1e-4)).clamp(-150, 500) * weight, grid, 1.5), weight, grid)

    def coarse(self, grid: Grid) -> "HighPassImage":
        """Return a blurred copy on a coarser grid."""
        values, weight = resample(blur(torch.stack([self.values, self.weight]), self.grid, 3), self.grid, grid, 0)
        return HighPassImage(values, (weight > 0.5).float(), grid)

    def points(self, most: int = MOST_POINTS) -> tuple[Tensor, Tensor]:
        """Return the positions in mm, and the values, of an even sample of the usable voxels."""
        index = self.weight.nonzero()
        index = index[torch.linspace(0, len(index) - 1, min(len(index), most), device=index.device).long()]
        return _moved(self.grid.affine, index.flip(1).float()), self.values[index.unbind(1)]


def similarity(scan: HighPassImage, plan: HighPassImage, matrix: Array) -> float:
    """Return the correlation of two high-pass images where they overlap. It is about 0 if they are unrelated."""
    points, fixed = scan.points()
    moving, overlap = sample(
        torch.stack([plan.values, plan.weight]), _moved(to_unit_cube(plan.grid) @ matrix, points).T, 0
    )
    # Less than half in common proves nothing, however well that part agrees.
    enough = (2 * overlap.mean()).clamp(max=1)
    energy = (fixed.square() * overlap).sum() * moving.square().sum()
    return float((enough * (fixed * moving).sum() / (energy.sqrt() + 1e-6)).nan_to_num())


def find_alignment(scan: HighPassImage, plan: HighPassImage) -> Alignment:
    """Try every translation at once, by FFT, then refine the best few in six degrees of freedom."""
    coarse_scan, coarse_plan = (
        high_pass.coarse(Grid.axial((1, 1, 1), high_pass.grid.centre_mm, COARSE_MM).around(high_pass.grid.corners_mm))
        for high_pass in (scan, plan)
    )
    matrices = [
        refine(coarse_scan, coarse_plan, start, COARSE_POINTS) for start in _translations(coarse_scan, coarse_plan)
    ]
    first, *others = sorted(matrices, key=lambda matrix: -similarity(scan, plan, matrix))
    best = refine(scan, plan, first)
    elsewhere = [m for m in others if distance_mm(m, best, scan.grid) > APART_MM / 2]
    return Alignment(best, similarity(scan, plan, best), similarity(scan, plan, elsewhere[0]) if elsewhere else 0.0)


def distance_mm(a: Array, b: Array, grid: Grid) -> float:
    """Return how far apart two alignments put the centre of a scan."""
    return float(np.linalg.norm(transform_points(a, grid.centre_mm) - transform_points(b, grid.centre_mm)))


def refine(scan: HighPassImage, plan: HighPassImage, matrix: Array, most_points: int = MOST_POINTS) -> Array:
    """Refine an alignment by Gauss-Newton steps on the high-pass images, with outliers weighted down."""
    points, fixed = scan.points(most_points)
    per_index = torch.stack(torch.gradient(plan.values, dim=(2, 1, 0)))
    to_mm = tensor(np.linalg.inv(plan.grid.affine[:3, :3]), fixed.device)
    stack = torch.cat([plan.values[None], torch.einsum("jzyx,jk->kzyx", per_index, to_mm)])
    for _ in range(MOST_STEPS):
        there = _moved(matrix, points)
        found = sample(stack, _moved(to_unit_cube(plan.grid), there).T, 0)
        moving, gradient, centre = found[0], found[1:].T, there.mean(0)
        residual = fixed * (moving.norm() / (fixed.norm() + 1e-6)) - moving
        slopes = torch.cat([torch.linalg.cross(there - centre, gradient), gradient], dim=1).double()
        weighted = slopes.T / (1 + (residual / 80).square())
        normal, side = (weighted @ slopes).cpu().numpy(), (weighted @ residual.double()).cpu().numpy()
        step = np.linalg.lstsq(normal, side, rcond=1e-10)[0]
        move, pivot = np.eye(4), centre.cpu().numpy()
        move[:3, :3] = Rotation.from_rotvec(step[:3]).as_matrix()
        move[:3, 3] = pivot - move[:3, :3] @ pivot + step[3:]
        matrix = move @ matrix
        if np.abs(step * [100, 100, 100, 1, 1, 1]).max() < 0.02:
            break
    return matrix


def _translations(scan: HighPassImage, plan: HighPassImage) -> list[Array]:
    size = [next_fast_len(a + b, real=True) for a, b in zip(scan.grid.shape, plan.grid.shape, strict=True)]

    def correlate(fixed: Tensor, moving: Tensor) -> Tensor:
        return torch.fft.irfftn(torch.fft.rfftn(moving, size) * torch.fft.rfftn(fixed, size).conj(), size)

    energy = correlate(scan.weight, plan.values.square())
    score = (
        correlate(scan.values * scan.weight, plan.values) / (energy.clamp(min=0) + 0.05 * energy.max() + 1e-6).sqrt()
    )
    # Roll the negative shifts to the front, so that neighbouring shifts are neighbours in the array.
    scores = score.roll(scan.grid.shape, (0, 1, 2)).cpu().numpy()
    reach, starts = round(APART_MM / COARSE_MM), []
    for _ in range(CANDIDATES):
        peak = np.unravel_index(scores.argmax(), scores.shape)
        scores[tuple(slice(max(int(k) - reach, 0), int(k) + reach + 1) for k in peak)] = -np.inf
        start = np.eye(4)
        start[:3, 3] = plan.grid.to_mm(np.array(peak[::-1]) - scan.grid.size) - scan.grid.to_mm((0, 0, 0))
        starts.append(start)
    return starts


def _moved(matrix: Array, points: Tensor) -> Tensor:
    rows = tensor(matrix[:3], points.device)
    return points @ rows[:, :3].T + rows[:, 3]
