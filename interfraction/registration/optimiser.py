"""One level of a deformable registration: an update of the field, found by Adam.

The gradient is written out, with the warped image's own central differences in place of a second interpolation.
That halves the cost of a step and makes it deterministic on CUDA.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from interfraction.imaging.deformation import Deformation
from interfraction.imaging.grid import Grid
from interfraction.imaging.resample import (
    blur,
    broad_blur,
    interpolation_weights,
    resample,
    sample,
    tensor,
    to_unit_cube,
)
from interfraction.imaging.separable import Band, along_axes

# The loss: log(1 + (d / OUTLIER_HU)^2) of the difference d, less its local mean.
LOCAL_MEAN_MM, OUTLIER_HU = 20.0, 20.0
# The penalties, on first and second derivatives of the field.
STRETCHING, BENDING_MM2 = 0.35, 50.0
SWELLING = 0.3  # the penalty on a change of volume, for each unit of stiffness above the usual
SHAPE_HU, SHAPE_BLUR_MM = 40.0, 3.0  # a structure, painted as an image
FIELD_BLUR = 1.0  # in control spacings


@dataclass(frozen=True)
class Level:
    """A level sets the resolution and the number of steps of one stage of a registration."""

    voxel_mm: float
    control_mm: float
    steps: int
    organs_only: bool = False
    step: float = 0.25  # in voxels
    remembered: float = 0.6  # how much of the coarser levels' strain counts: a bladder may double, a step at a time


class ImageTerm:
    """This term of the loss compares a fixed image with a warped moving one."""

    def __init__(
        self,
        fixed: Tensor,
        moving: Tensor,
        weight: Tensor,
        coordinates: Tensor,
        to_moving: np.ndarray,
        grid: Grid,
        control: Grid,
        has_mean: bool = True,
    ) -> None:
        device = fixed.device
        self.fixed, self.moving, self.weight, self.coordinates, self.grid = fixed, moving, weight, coordinates, grid
        self.local_mean = broad_blur(grid, LOCAL_MEAN_MM, device)
        self.share = 1 / (self.local_mean(weight) + 1e-3) if has_mean else None
        self.to_moving = tensor(to_moving[:3, :3], device)
        weights = interpolation_weights(control, grid)
        self.up, self.down = [Band.of(w, device) for w in weights], [Band.of(w.T, device) for w in weights]
        per_control_point = grid.voxel_cc / control.voxel_cc
        self.to_lps = tensor(np.linalg.inv(grid.affine[:3, :3]).T * per_control_point / OUTLIER_HU, device)
        self.slopes = torch.zeros(3, *grid.shape, device=device)

    def gradient(self, update_mm: Tensor) -> Tensor:
        """Return the gradient of the term with respect to an update of the field at the control points."""
        steps = along_axes(torch.einsum("ij,jzyx->izyx", self.to_moving, update_mm), self.up)
        warped = sample(self.moving, steps.add_(self.coordinates))
        difference = self._high_pass(warped - self.fixed).div_(OUTLIER_HU)
        pull = self._high_pass(difference / difference.square().add_(1)).mul_(self.weight)
        torch.sub(warped[:, :, 2:], warped[:, :, :-2], out=self.slopes[0, :, :, 1:-1])
        torch.sub(warped[:, 2:], warped[:, :-2], out=self.slopes[1, :, 1:-1])
        torch.sub(warped[2:], warped[:-2], out=self.slopes[2, 1:-1])
        return torch.einsum("ij,jzyx->izyx", self.to_lps, along_axes(self.slopes.mul_(pull), self.down))

    def _high_pass(self, values: Tensor) -> Tensor:
        if self.share is None:
            return values
        return values.addcmul_(self.local_mean(values * self.weight), self.share, value=-1)


def shape_term(
    occupancy: Tensor, source: Grid, wanted: Tensor, weight: Tensor, deformation: Deformation, grid: Grid, control: Grid
) -> ImageTerm:
    """Return a term that pulls a planned structure to where it is `wanted`, which is as blurred as SHAPE_BLUR_MM."""
    padded = source.with_spacing(SHAPE_BLUR_MM)
    padded = padded.around(padded.corners_mm, 4 * SHAPE_BLUR_MM)
    moving = SHAPE_HU * blur(resample(occupancy, source, padded, 0), padded, SHAPE_BLUR_MM)
    coordinates, to_moving = deformation.coordinates(padded, grid), to_unit_cube(padded) @ deformation.rigid
    return ImageTerm(SHAPE_HU * wanted, moving, weight, coordinates, to_moving, grid, control, has_mean=False)


def optimise(terms: list[ImageTerm], so_far_mm: Tensor, stiffness: Tensor, control: Grid, level: Level) -> Tensor:
    """Return the update at the control points that minimises the terms and the penalties on strain and volume."""
    sigma_mm = FIELD_BLUR * level.control_mm
    between = [_pairs(stiffness, axis).mean(0) * STRETCHING for axis in (-3, -2, -1)]
    solid = (stiffness - stiffness.median()).clamp(min=0) * SWELLING
    raw, momentum, energy = (torch.zeros_like(so_far_mm) for _ in range(3))
    for step in range(1, level.steps + 1):
        update_mm = blur(raw, control, sigma_mm)
        gradient = reduce(Tensor.add_, (term.gradient(update_mm) for term in terms))
        _add_penalties(gradient, level.remembered * so_far_mm + update_mm, between, level.control_mm)
        _add_volume_penalty(gradient, so_far_mm + update_mm, solid, level.control_mm)
        gradient = blur(gradient, control, sigma_mm)
        momentum.lerp_(gradient, 0.15)
        energy.lerp_(gradient.square(), 0.01)
        length_mm = level.step * level.voxel_mm * min(1, 2.1 - 2 * step / level.steps)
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
