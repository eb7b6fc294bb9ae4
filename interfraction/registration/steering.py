"""Steering a deformation by where a network sees the organs that fill and empty.

A network can be confidently wrong, so each organ's steering is kept only if the images agree better with it.
Targets and bone follow the registration alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from interfraction.imaging.deformation import Deformation
from interfraction.imaging.grid import Grid
from interfraction.imaging.resample import blur, resample
from interfraction.registration.deformable import ROUGH, Registration
from interfraction.registration.descent import SHAPE_BLUR_MM, ImageTerm, Level, shape_term

STEERING = Level(5, 10, 40, organs_only=True, step=0.3, remembered=0)
SETTLING = ROUGH[-1]
WEIGHT = 3.5  # of a guide against the images
# The reach of the local correlation, the energy below which it says nothing, and a change in it that is decisive.
LOCAL_MM, QUIET, CLEAR_GAIN = 10.0, 100.0, 0.06
REACH_MM = 12.0  # over which a kept organ's steering fades


@dataclass(frozen=True, eq=False)
class Guide:
    planned: Tensor  # an organ's occupancy
    planned_grid: Grid
    today: Tensor  # its probability, on the grid of the steering


def steer(
    registration: Registration, plain: Deformation, guides: Sequence[Guide], grid: Grid
) -> tuple[Deformation, Tensor]:
    """Returns the deformation, and the part of its field that is owed to the guides."""
    cbct = registration.cbct
    seen = (resample(cbct.depth_mm, cbct.grid, grid) > 2 * SHAPE_BLUR_MM).float()
    steered = registration.fit(
        plain, STEERING, lambda control: [_term(guide, plain, seen, grid, control) for guide in guides]
    )
    free_mm = steered.field_mm - plain.field_mm
    steered = registration.fit(steered, SETTLING, free_mm=free_mm)
    maps = torch.stack([torch.stack(registration.agreement(item, cbct.hu, grid)) for item in (plain, steered)])
    kept, dropped = torch.zeros_like(seen), torch.zeros_like(seen)
    for guide in guides:
        before, after = (item.warp(guide.planned, guide.planned_grid, grid, 0) for item in (plain, steered))
        disputed = blur((before - after).abs(), grid, 4)
        common, energy = (maps * disputed).sum((2, 3, 4)).T
        is_better = (common / (energy + 1)).diff() > 0
        (kept if is_better else dropped).add_(blur(torch.maximum(before, after), grid, REACH_MM / 2))
    # Even then, not in the places where it has made the agreement worse.
    common, energy = blur(maps, grid, LOCAL_MM).unbind(1)
    gain = (common / (energy + QUIET)).diff(dim=0)[0]
    share = kept / (kept + dropped + 0.02) * blur((0.5 + gain / CLEAR_GAIN).clamp(0, 1), grid, LOCAL_MM / 2)
    share *= 1 - blur(registration.is_solid(plain, grid).float(), grid, 3)
    share = resample(share, grid, plain.grid, 0)
    return plain.plus((steered.field_mm - plain.field_mm) * share), free_mm * share


def _term(guide: Guide, deformation: Deformation, seen: Tensor, grid: Grid, control: Grid) -> ImageTerm:
    coarse = grid.with_spacing(STEERING.voxel_mm)
    wanted, weight = resample(torch.stack([blur(guide.today, grid, SHAPE_BLUR_MM), WEIGHT * seen]), grid, coarse)
    return shape_term(guide.planned, guide.planned_grid, wanted, weight, deformation, coarse, control)
