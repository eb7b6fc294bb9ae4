"""Contour-guided registration: a network's probabilities guide the deformation of organs that fill and empty.

A network can be confidently wrong, so its guidance is accepted only where the images then agree better. The exception
is a validated network that disputes the registration outright: people have confirmed that it sees what registration
misses. Targets and bone follow the registration alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from interfraction.imaging.deformation import Deformation
from interfraction.imaging.grid import Grid
from interfraction.imaging.resample import blur, resample
from interfraction.registration.deformable import ROUGH, Registration, Terms
from interfraction.registration.optimiser import SHAPE_BLUR_MM, ImageTerm, Level, shape_term

# The levels of the guided fit and of the one that refines it. A firm guide may have far to go, and gets more steps.
GUIDED = Level(5, 10, 40, organs_only=True, step=0.3, remembered=0)
LEVELS = {True: (GUIDED, ROUGH[-1]), False: (replace(GUIDED, steps=24, step=0.4), replace(ROUGH[-1], steps=16))}
WEIGHT, FIRM_WEIGHT = 3.5, 30.0  # of a guide against the images
OUTRIGHT_DICE = 0.8
# The reach of the local correlation, the energy below which it says nothing, and a change in it that is decisive.
LOCAL_MM, QUIET, CLEAR_GAIN = 10.0, 100.0, 0.06
REACH_MM = 6.0  # over which an organ's guidance fades


@dataclass(frozen=True, eq=False)
class Guide:
    """A guide pairs an organ's planned shape with a segmentation prior of where it is today."""

    planned: Tensor  # an organ's occupancy
    planned_grid: Grid
    today: Tensor  # its probability, on the grid that `finish_guided` is given
    is_vetted: bool = False  # a person has validated its source on real patients


def finish_guided(
    registration: Registration, rough: Deformation, guides: Sequence[Guide], grid: Grid
) -> tuple[Deformation, Tensor]:
    """Finish the `rough` deformation as `Registration.finish` does, drawing organs towards their guides."""
    cbct = registration.cbct
    seen = (resample(cbct.depth_mm, cbct.grid, grid) > 2 * SHAPE_BLUR_MM).float()

    def placed(guide: Guide, deformation: Deformation) -> Tensor:
        return deformation.warp(guide.planned, guide.planned_grid, grid, 0) * seen

    def terms(some: Sequence[Guide], deformation: Deformation) -> Terms:
        return lambda control: [
            _term(guide, deformation, seen * (FIRM_WEIGHT if guide in firm else WEIGHT), grid, control)
            for guide in some
        ]

    firm = [
        guide for guide in guides if guide.is_vetted and _dice(placed(guide, rough), guide.today * seen) < OUTRIGHT_DICE
    ]
    guiding, refining = LEVELS[bool(firm)]
    guided = registration.fit(rough, guiding, terms(guides, rough))
    if firm:  # a registration that has gone far astray is a poor start
        afresh = registration.fit(registration.start, guiding, terms(guides, registration.start))
        guided = max(guided, afresh, key=lambda item: sum(_dice(placed(g, item), g.today * seen) for g in firm))
    free_mm = guided.field_mm - rough.field_mm
    guided = registration.fit(guided, refining, terms(firm, guided), free_mm)

    maps = torch.stack([torch.stack(registration.agreement(item, cbct.hu, grid)) for item in (rough, guided)])
    common, energy = blur(maps, grid, LOCAL_MM).unbind(1)
    gain = (common / (energy + QUIET)).diff(dim=0)[0]
    is_better_here = blur((0.5 + gain / CLEAR_GAIN).clamp(0, 1), grid, LOCAL_MM / 2)
    accepted, anywhere = torch.zeros_like(seen), torch.full_like(seen, 0.02)
    for guide in guides:
        before, after = placed(guide, rough), placed(guide, guided)
        near = blur(torch.maximum(before, after), grid, REACH_MM)
        common, energy = (maps * blur((before - after).abs(), grid, 4)).sum((2, 3, 4)).T
        anywhere += near
        accepted += near if guide in firm else near * is_better_here * ((common / (energy + 1)).diff() > 0)
    share = resample(
        accepted / anywhere * (1 - blur(registration.is_solid(rough, grid).float(), grid, 3)), grid, rough.grid, 0
    )
    blended = rough.plus((guided.field_mm - rough.field_mm) * share)
    return registration.finish(blended, terms(firm, blended), free_mm * share)


def _term(guide: Guide, deformation: Deformation, weight: Tensor, grid: Grid, control: Grid) -> ImageTerm:
    coarse = grid.with_spacing(GUIDED.voxel_mm)
    wanted, weight = resample(torch.stack([blur(guide.today, grid, SHAPE_BLUR_MM), weight]), grid, coarse)
    return shape_term(guide.planned, guide.planned_grid, wanted, weight, deformation, coarse, control)


def _dice(first: Tensor, second: Tensor) -> float:
    first, second = first > 0.5, second > 0.5
    return float(2 * (first & second).sum() / (first.sum() + second.sum() + 1e-6))
