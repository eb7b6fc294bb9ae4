"""The hybrid engine: networks guide the registration, and every contour comes from the one deformation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor

from interfraction.errors import InputError
from interfraction.imaging.deformation import Deformation
from interfraction.imaging.grid import Array, Grid, Volume, transform_points
from interfraction.imaging.resample import resample
from interfraction.pipeline.contour_engine import RegistrationInputs
from interfraction.pipeline.plan import PreparedPlan
from interfraction.registration.checks import unfold
from interfraction.registration.contour_guided import Guide, finish_guided
from interfraction.registration.deformable import Registration
from interfraction.registration.preprocessing import PreprocessedCbct
from interfraction.registration.uncertainty import Uncertainty, uncertainty_of
from interfraction.segmentation.patient_specific import PatientNetwork
from interfraction.segmentation.propagate import Shape
from interfraction.segmentation.segmenter import Segmenter

PRIOR_MM, ORGAN_MARGIN_MM = 3.0, 40.0


class SegmentationPrior(Protocol):
    """A segmentation prior says where organs probably are, to guide the registration."""

    is_vetted: ClassVar[bool]  # a person has chosen it for what it does on real patients

    @property
    def label(self) -> str:
        """Return its part of the engine's name."""

    def probabilities(self, scan: Volume, cbct: PreprocessedCbct, rigid: Array, grid: Grid) -> dict[str, Tensor]:
        """Return the probability of each organ that it knows, on a grid in the scan."""


@dataclass(frozen=True, eq=False)
class SitePrior:
    """This makes a site's network a segmentation prior."""

    segmenter: Segmenter
    is_vetted: ClassVar[bool] = True

    @property
    def label(self) -> str:
        """Return the label of the network's bundle."""
        return self.segmenter.label

    def probabilities(self, scan: Volume, cbct: PreprocessedCbct, rigid: Array, grid: Grid) -> dict[str, Tensor]:
        """Segment the whole scan, and resample each organ that was found onto `grid`."""
        return {name: resample(item.share, item.grid, grid, 0) for name, item in self.segmenter.find(scan).items()}


@dataclass(frozen=True, eq=False)
class Deformed:
    """This is a deformation without folds, and what the registration learnt while finding it."""

    deformation: Deformation
    folded: Tensor  # where the field folded and was smoothed
    uncertainty: Uncertainty | None = None
    overruled: frozenset[str] = frozenset()  # the organs in which a validated network was believed before the images


def shapes_to_propagate(plan: PreparedPlan, priors: Sequence[SegmentationPrior]) -> dict[str, Shape]:
    """Return the plan's shapes as reviews have corrected them. Refuses a patient-specific model of another plan."""
    shapes = {matched.name: shape for matched, shape in plan.structures}
    for model in (prior for prior in priors if isinstance(prior, PatientNetwork)):
        if model.keys[0] != plan.keys[0]:
            raise InputError("The patient-specific model is of another patient or another planning CT.")
        if model.keys != plan.keys:
            raise InputError("The patient-specific model learnt from other contours of this CT; train it again.")
        shapes |= {
            name: replace(shapes[name], occupancy=share, grid=grid) for name, (share, grid) in model.priors.items()
        }
    return shapes


def deform(inputs: RegistrationInputs) -> Deformed:
    """Register the plan to the scan, guided by the mean of the priors. With no priors, this is the plan-only engine."""
    registration = Registration(inputs.preprocessed, inputs.plan.planned, inputs.start, inputs.interrupt)
    region = _organ_region(inputs)
    rough, guides = registration.rough(inputs.match.matrix), _guides(inputs, region)
    deformation, firm = (
        finish_guided(registration, rough, list(guides.values()), region)
        if guides
        else (registration.finish(rough), [])
    )
    deformation, folded = unfold(deformation)
    overruled = frozenset(name for name, guide in guides.items() if guide in firm)
    return Deformed(deformation, folded, uncertainty_of(registration, deformation), overruled)


def _guides(inputs: RegistrationInputs, region: Grid) -> dict[str, Guide]:
    by_organ, validated, shapes = dict[str, list[Tensor]](), set[str](), inputs.shapes
    for prior in inputs.priors:
        for name, found in prior.probabilities(inputs.scan, inputs.preprocessed, inputs.start.rigid, region).items():
            by_organ.setdefault(name, []).append(found)
            validated |= {name} if prior.is_vetted else set()
    consensus = {name: torch.stack(probabilities).mean(0) for name, probabilities in by_organ.items()}
    return {
        name: Guide(shapes[name].occupancy, shapes[name].grid, consensus[name], name in validated)
        for name in (matched.name for matched, _ in inputs.plan.structures if matched.organ.fills)
        if name in consensus and (consensus[name] > 0.5).any()
    }


def _organ_region(inputs: RegistrationInputs) -> Grid:
    """Return the part of the scan around the mobile organs, in which the priors look for them."""
    grid = inputs.preprocessed.grid.with_spacing(PRIOR_MM)
    corners = [tissue.grid.corners_mm for tissue in inputs.plan.planned.tissues if tissue.mobile]
    if not corners:
        return grid
    placed = transform_points(np.linalg.inv(inputs.start.rigid), np.concatenate(corners))
    region = grid.overlap(grid.around(placed, ORGAN_MARGIN_MM))
    return region if (region.size * region.spacing_mm).min() > ORGAN_MARGIN_MM else grid
