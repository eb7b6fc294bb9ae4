"""The hybrid engine: networks advise, and every contour and the synthetic CT come from the one deformation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

import torch
from torch import Tensor

from interfraction.errors import InputError
from interfraction.imaging.deformation import Deformation
from interfraction.imaging.grid import Array, Grid, Volume
from interfraction.imaging.resample import resample
from interfraction.pipeline.plan import PreparedPlan
from interfraction.registration.checks import unfold
from interfraction.registration.contour_guided import Guide, finish_guided
from interfraction.registration.deformable import Interrupt, Registration
from interfraction.registration.preprocessing import PreprocessedCbct
from interfraction.segmentation.confidence import ConfidenceFeatures, confidence_features
from interfraction.segmentation.patient_specific import PatientNetwork
from interfraction.segmentation.propagate import Shape
from interfraction.segmentation.segmenter import Segmenter

PRIOR_MM = 3.0


class SegmentationPrior(Protocol):
    is_vetted: ClassVar[bool]  # a person has chosen it for what it does on real patients

    @property
    def label(self) -> str: ...

    def probabilities(self, scan: Volume, cbct: PreprocessedCbct, rigid: Array, grid: Grid) -> dict[str, Tensor]:
        """The probability of each organ that it knows, on a grid in the scan."""


@dataclass(frozen=True, eq=False)
class SitePrior:
    segmenter: Segmenter
    is_vetted: ClassVar[bool] = True

    @property
    def label(self) -> str:
        return self.segmenter.label

    def probabilities(self, scan: Volume, cbct: PreprocessedCbct, rigid: Array, grid: Grid) -> dict[str, Tensor]:
        return {name: resample(item.share, item.grid, grid, 0) for name, item in self.segmenter.find(scan).items()}


@dataclass(frozen=True, eq=False)
class Deformed:
    deformation: Deformation
    folded: Tensor  # where it had to be mended
    corrected_hu: Tensor
    features: dict[str, ConfidenceFeatures]


def shapes_to_propagate(plan: PreparedPlan, priors: Sequence[SegmentationPrior]) -> dict[str, Shape]:
    """The plan's, but as reviews have corrected them. Refuses a personal model of another plan."""
    shapes = {matched.name: shape for matched, shape in plan.structures}
    for personal in (prior for prior in priors if isinstance(prior, PatientNetwork)):
        if personal.keys[0] != plan.keys[0]:
            raise InputError("The personal model is of another patient or another planning CT.")
        if personal.keys != plan.keys:
            raise InputError("The personal model learnt from other contours of this planning CT; train it again.")
        shapes |= {
            name: replace(shapes[name], occupancy=share, grid=grid) for name, (share, grid) in personal.priors.items()
        }
    return shapes


def deform(
    plan: PreparedPlan,
    shapes: dict[str, Shape],
    scan: Volume,
    preprocessed: PreprocessedCbct,
    start: Deformation,
    priors: Sequence[SegmentationPrior],
    interrupt: Interrupt = str,
) -> Deformed:
    """With no advisers, this is the plan-only engine."""
    registration = Registration(preprocessed, plan.planned, start, interrupt)
    grid, opinions, vetted = preprocessed.grid.with_spacing(PRIOR_MM), dict[str, list[Tensor]](), set[str]()
    region = grid.overlap(grid.around(registration.organs.corners_mm, 15))
    for prior in priors:
        for name, chance in prior.probabilities(scan, preprocessed, start.rigid, region).items():
            opinions.setdefault(name, []).append(chance)
            vetted |= {name} if prior.is_vetted else set()
    advice = {name: torch.stack(probabilities).mean(0) for name, probabilities in opinions.items()}
    guides = [
        Guide(shapes[matched.name].occupancy, shapes[matched.name].grid, advice[matched.name], matched.name in vetted)
        for matched, _ in plan.structures
        if matched.organ.fills and matched.name in advice and (advice[matched.name] > 0.5).any()
    ]
    plain = registration.rough()
    deformation, corrected_hu = (
        finish_guided(registration, plain, guides, region) if guides else registration.finish(plain)
    )
    deformation, folded = unfold(deformation)
    watched = {matched.name: shapes[matched.name] for matched, _ in plan.structures if matched.is_measured}
    agreement = registration.agreement(deformation, corrected_hu, grid)
    features = confidence_features(watched, deformation, plain, advice, region, agreement, preprocessed)
    return Deformed(deformation, folded, corrected_hu, features)
