"""Contour-guided registration: a network's probabilities guide the deformation of organs that fill and empty.

A network can be confidently wrong, so its guidance is accepted only where the images then agree better. The exception
is a validated network that disputes the registration outright: people have confirmed that it sees what registration
misses. Targets and bone follow the registration alone.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from interfraction.imaging.deformation import Deformation
from interfraction.imaging.grid import Grid
from interfraction.imaging.resample import blur, dilate, resample
from interfraction.registration.deformable import Registration, Terms
from interfraction.registration.terms import Level, Term, shape_term

WEIGHT, FIRM_WEIGHT = 4.0, 30.0  # of a guide against the images
OUTRIGHT_DICE = 0.8
SOLID_STIFFNESS = 2.4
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
) -> tuple[Deformation, list[Guide]]:
    """Finish the `rough` deformation, drawing organs towards their guides. Also returns those that overruled it."""
    cbct = registration.cbct
    seen = (resample(cbct.depth_mm, cbct.grid, grid) > REACH_MM).float()

    def placed(guide: Guide, deformation: Deformation) -> Tensor:
        return deformation.warp(guide.planned, guide.planned_grid, grid, 0) * seen

    def terms(some: Sequence[Guide]) -> Terms:
        return lambda level: [_term(g, seen * (FIRM_WEIGHT if g in firm else WEIGHT), grid, level) for g in some]

    def beyond_rough(deformation: Deformation) -> Deformation:
        return deformation.plus(-rough.field_mm)

    firm = [g for g in guides if g.is_vetted and _dice(placed(g, rough), g.today * seen) < OUTRIGHT_DICE]
    # A registration that has gone far astray is a poor start, and a firm guide may have far to go.
    guided, sizes_mm = (registration.start, registration.coarse_mm) if firm else (rough, registration.coarse_mm[-1:])
    for voxel_mm in sizes_mm:
        guided = registration.fit(guided, voxel_mm, terms(guides))
    registration.answers.append(guided)
    guided = registration.fit(guided, sizes_mm[-1], terms(firm), beyond_rough(guided))

    is_better = resample(registration.preference(rough, guided, REACH_MM), rough.grid, grid)
    accepted, anywhere = torch.zeros_like(seen), torch.full_like(seen, 0.02)
    for guide in guides:
        near = blur(torch.maximum(placed(guide, rough), placed(guide, guided)), grid, REACH_MM)
        anywhere += near
        accepted += near if guide in firm else near * is_better
    is_solid = rough.warp(*registration.planned.log_stiffness, grid) > math.log(SOLID_STIFFNESS)
    share = resample(accepted / anywhere * (1 - blur(is_solid.float(), grid, REACH_MM / 2)), grid, rough.grid, 0)
    blended = replace(rough, field_mm=rough.field_mm.lerp(guided.field_mm, share))
    finished = registration.finish(blended, terms(firm), beyond_rough(blended))
    if firm:  # the fine levels would let such a guide drag a target that lies beside its organ
        solid = resample(blur(dilate(is_solid, grid, REACH_MM / 2).float(), grid, REACH_MM / 3), grid, finished.grid, 0)
        finished = replace(finished, field_mm=finished.field_mm.lerp(registration.finish(rough).field_mm, solid))
    return finished, firm


def _term(guide: Guide, weight: Tensor, grid: Grid, level: Level) -> Term:
    maps = torch.stack([blur(guide.today, grid, level.voxel_mm / 2), weight])
    return shape_term(level, guide.planned, guide.planned_grid, *resample(maps, grid, level.grid, 0))


def _dice(first: Tensor, second: Tensor) -> float:
    first, second = first > 0.5, second > 0.5
    return float(2 * (first & second).sum() / (first.sum() + second.sum() + 1e-6))
