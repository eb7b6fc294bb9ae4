"""Rigid registration by Mattes mutual information (IEEE TMI 2003)."""

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from interfraction.imaging.grid import Array
from interfraction.imaging.resample import blur, sample, tensor, to_unit_cube
from interfraction.registration.preprocessing import PreprocessedCbct, PreprocessedImage

BINS, POINTS = 50, 40_000
RANGE_HU = (-500.0, 900.0)
LEVER_MM = 100.0  # so that a unit of turn moves the anatomy about as far as a unit of shift


def mattes_rigid(cbct: PreprocessedCbct, ct: PreprocessedImage, start: Array) -> Array:
    """Find the matrix from the scan into the plan by L-BFGS from `start`, first on blurred images."""
    device, index = cbct.hu.device, (cbct.body & (cbct.depth_mm > 4)).nonzero()
    index = index[torch.as_tensor(np.random.default_rng(0).integers(len(index), size=POINTS), device=device)]
    points = tensor((cbct.grid.moved(start)).to_mm(index.flip(1).cpu().numpy()), device)
    pivot, to_unit, moves = points.mean(0), tensor(to_unit_cube(ct.grid), device), np.zeros(6)

    def motion(values: Tensor) -> tuple[Tensor, Tensor]:
        turn = torch.linalg.matrix_exp(torch.linalg.cross(torch.eye(3, device=device), values[None, :3] / LEVER_MM))
        return turn, pivot - turn @ pivot + values[3:]

    def cost(trial: Array, fixed_bins: Tensor, moving: Tensor) -> tuple[float, Array]:
        values = tensor(trial, device).requires_grad_()
        turn, shift = motion(values)
        there = ((points @ turn.T + shift) @ to_unit[:3, :3].T + to_unit[:3, 3]).T
        loss = -mutual_information(fixed_bins, _bins(sample(moving, there)), (there.abs() < 1).all(0).float())
        loss.backward()
        assert values.grad is not None
        return loss.item(), values.grad.double().cpu().numpy()

    for sigma_mm in (5.0, 1.5):
        images = _bins(blur(cbct.hu, cbct.grid, sigma_mm)[index.unbind(1)]).long(), blur(ct.hu, ct.grid, sigma_mm)
        moves = minimize(cost, moves, images, "L-BFGS-B", jac=True, options={"maxiter": 30, "ftol": 1e-6}).x
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = (part.cpu().numpy() for part in motion(tensor(moves, device)))
    return matrix @ start


def mutual_information(fixed_bins: Tensor, moving_bins: Tensor, weights: Tensor) -> Tensor:
    """Estimate mutual information with a box window for the fixed image and a cubic B-spline for the moving one."""
    cells = moving_bins.detach().floor()[:, None] + torch.arange(-1, 3, device=moving_bins.device)
    apart = (cells - moving_bins[:, None]).abs()
    spline = ((2 - apart) ** 3 - 4 * (1 - apart).clamp(min=0) ** 3) / 6 * weights[:, None]
    places = (fixed_bins[:, None] * BINS + cells.long()).flatten()
    joint = spline.new_zeros(BINS**2).index_add(0, places, spline.flatten()).view(BINS, BINS) + 1e-6
    joint = joint / joint.sum()
    return (joint * (joint / joint.sum(0, keepdim=True) / joint.sum(1, keepdim=True)).log()).sum()


def _bins(hu: Tensor) -> Tensor:
    low, high = RANGE_HU
    return 1 + (hu.clamp(low, high) - low) / (high - low) * (BINS - 4)
