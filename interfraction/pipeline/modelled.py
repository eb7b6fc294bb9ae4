"""A segmenter's contours on a scan, and the checks that they are plausible."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from interfraction.errors import InputError
from interfraction.formats.dicom.header import text
from interfraction.formats.dicom.series import CtSeries
from interfraction.formats.layout import SIMULATED
from interfraction.imaging.field_of_view import FieldOfView
from interfraction.imaging.grid import Array, Grid, Volume
from interfraction.imaging.raster import mask_of
from interfraction.imaging.resample import tensor
from interfraction.imaging.structures import Structure
from interfraction.protocols import Organ, Protocol
from interfraction.qa.findings import Finding, Message
from interfraction.qa.metrics import overlap, volume_and_centroid
from interfraction.segmentation.propagate import Propagated
from interfraction.segmentation.segmenter import Found, Segmenter, outline

LEAST_PROBABILITY = 0.8
LEAST_PREDICTED_IOU = 0.54  # a Dice of 0.7
PLAUSIBLE_WITHIN = 2.5  # times the least and greatest volume that the network was trained on
COMPETENT_DICE = 0.6
LEAST_AGREEMENT = 0.7  # Dice


@dataclass(frozen=True, eq=False)
class Drawn:
    """This is one organ as a segmenter drew it, with the finding against it if there is one."""

    propagated: Propagated
    volume_cc: float | None
    predicted_iou: float | None
    is_plausible: bool
    doubt: Finding | None


def draw(
    segmenter: Segmenter, protocol: Protocol, scan: Volume, field: FieldOfView, planes_mm: Array
) -> dict[str, Drawn]:
    """Contour every organ that a trained network knows, whether or not it finds it."""
    found = segmenter.find(scan)
    return {
        name: _drawn(name, found.get(name), protocol, field, planes_mm, segmenter.volumes_cc[name])
        for name in segmenter.organs
    }


def draw_masks(
    masks: Mapping[str, Volume], protocol: Protocol, field: FieldOfView, planes_mm: Array, device: torch.device
) -> dict[str, Drawn]:
    """Contour the masks or probabilities that a `ContourEngine` returned."""
    drawn = {}
    for name, mask in masks.items():
        if mask.array.shape != mask.grid.shape or not 0 <= mask.array.min() <= mask.array.max() <= 1:
            raise InputError(f"The method's mask of {name} must have its grid's shape, and values from 0 to 1.")
        found = None
        if (inside := mask.array > 0.5).any():
            box = mask.grid.around_mask(inside, 2 * mask.grid.spacing_mm)
            found = Found(tensor(mask.on(box), device), box, float(mask.array[inside].mean()), None, False)
        drawn[name] = _drawn(name, found, protocol, field, planes_mm)
    return drawn


def _drawn(
    name: str,
    found: Found | None,
    protocol: Protocol,
    field: FieldOfView,
    planes_mm: Array,
    trained_on_cc: tuple[float, float] = (0, np.inf),
) -> Drawn:
    like = Structure(name, (), "ORGAN", protocol.organs.get(name, Organ()).colour or Structure.colour)
    traced = outline(found, like, field, planes_mm) if found else Propagated(like, False)
    if not found or not traced.structure.contours:
        return Drawn(traced, None, None, False, Message.NOT_FOUND(name))
    volume_cc, (least, greatest) = volume_and_centroid(traced.structure, field.grid)[0], trained_on_cc
    iou, doubt = found.predicted_iou if volume_cc else None, None
    is_plausible = least * (not traced.truncated) / PLAUSIBLE_WITHIN <= volume_cc <= greatest * PLAUSIBLE_WITHIN
    if not is_plausible:
        doubt = Message.IMPLAUSIBLE_VOLUME(name, cc=volume_cc, least=least, greatest=greatest)
    elif iou is not None and iou < LEAST_PREDICTED_IOU:
        doubt = Message.NETWORK_UNSURE(name, measure="predicted IoU", value=iou)
    elif iou is None and found.probability < LEAST_PROBABILITY:
        doubt = Message.NETWORK_UNSURE(name, measure="mean probability", value=found.probability)
    return Drawn(traced, volume_cc, iou, is_plausible, doubt)


def against_registration(drawn: Drawn, registered: Propagated, grid: Grid) -> tuple[Propagated, list[Finding]]:
    """Return the segmenter's contour, or the registration's if it found none, and a finding if they differ widely."""
    ours, theirs, doubts = drawn.propagated.structure, registered.structure, [drawn.doubt] if drawn.doubt else []
    if not ours.contours:
        return registered, [Message.REGISTRATION_USED(ours.name)] if theirs.contours else []
    dice = overlap(mask_of(ours, grid), mask_of(theirs, grid))[0] or 0 if theirs.contours else 0
    if dice < LEAST_AGREEMENT:
        doubts = [Message.METHODS_DISAGREE(ours.name, dice=dice)]
    structure = replace(theirs, contours=ours.contours, slab_mm=ours.slab_mm, note="")
    return Propagated(structure, drawn.propagated.truncated or registered.truncated), doubts


def site_of(scan: CtSeries, protocols: Sequence[Protocol]) -> Protocol | None:
    """Return the protocol that claims the scan's Body Part Examined, if any does."""
    part = text(scan.attributes, "BodyPartExamined").upper()
    return next((protocol for protocol in protocols if part in protocol.body_parts), None)


def judge_alone(segmenter: Segmenter, drawn: dict[str, Drawn], patient_id: str) -> list[Finding]:
    """Judge contours made with no plan. Refuses a scan in which a competent network misses most organs."""
    doubts = [item.doubt for item in drawn.values() if item.doubt]
    missed = sum(not item.is_plausible for item in drawn.values())
    if (segmenter.dice or 0) < COMPETENT_DICE:
        return [Message.LOW_TRAINING_DICE(dice=segmenter.dice or 0), *doubts]
    if missed > len(drawn) / 2:
        raise InputError(
            f"The scan may be of another site than the bundle's, the {segmenter.site}: "
            f"{missed} of its {len(drawn)} organs are absent or implausible. Give a --plan, or another bundle."
        )
    if len(doubts) > len(drawn) / 2:
        return [Message.UNLIKE_TRAINING(), *doubts]
    if segmenter.simulated and not patient_id.startswith(SIMULATED):
        return [Message.SIMULATED_NETWORK(), *doubts]
    return doubts
