"""A trained network's contours on a scan, and the signs that they are wrong."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from interfraction.errors import InputError
from interfraction.formats.dicom.header import text
from interfraction.formats.dicom.series import CtSeries
from interfraction.formats.layout import SIMULATED
from interfraction.imaging.field_of_view import FieldOfView
from interfraction.imaging.grid import Array, Grid, Volume
from interfraction.imaging.raster import mask_of
from interfraction.imaging.structures import Structure
from interfraction.protocols import Organ, Protocol
from interfraction.qa.findings import Finding, Severity
from interfraction.qa.metrics import overlap, volume_and_centroid
from interfraction.segmentation.propagate import Propagated
from interfraction.segmentation.segmenter import Segmenter, outline

LEAST_PROBABILITY = 0.8
LEAST_PREDICTED_IOU = 0.54  # a Dice of 0.7
PLAUSIBLE_WITHIN = 2.5  # times the least and greatest volume that the network was trained on
COMPETENT_DICE = 0.6
LEAST_AGREEMENT = 0.7  # Dice


@dataclass(frozen=True, eq=False)
class Drawn:
    propagated: Propagated
    volume_cc: float | None
    predicted_iou: float | None
    is_plausible: bool
    doubt: Finding | None


def draw(
    segmenter: Segmenter, protocol: Protocol, scan: Volume, field: FieldOfView, planes_mm: Array
) -> dict[str, Drawn]:
    """Every organ that the network knows, whether or not it finds it."""
    found, drawn = segmenter.find(scan), {}
    for name in segmenter.organs:
        like = Structure(name, (), "ORGAN", protocol.organs.get(name, Organ()).colour or Structure.colour)
        propagated = outline(found[name], like, field, planes_mm) if name in found else Propagated(like, False)
        volume_cc = volume_and_centroid(propagated.structure, scan.grid)[0] if propagated.structure.contours else None
        least, greatest = segmenter.volumes_cc[name]
        implausible = unsure = None
        iou = found[name].predicted_iou if volume_cc else None
        if volume_cc is None:
            implausible = f"The network did not find {name}."
        elif not least * (not propagated.truncated) / PLAUSIBLE_WITHIN <= volume_cc <= greatest * PLAUSIBLE_WITHIN:
            implausible = f"{name} is {volume_cc:.0f} cc, and the network learnt from {least:.0f} to {greatest:.0f} cc."
        elif iou is not None and iou < LEAST_PREDICTED_IOU:
            unsure = f"The network is unsure of {name} (predicted IoU {iou:.2f})."
        elif iou is None and found[name].probability < LEAST_PROBABILITY:
            unsure = f"The network is unsure of {name} (mean probability {found[name].probability:.2f})."
        doubt = implausible or unsure
        drawn[name] = Drawn(
            propagated,
            volume_cc,
            iou,
            not implausible,
            Finding("doubtful_contour", Severity.WARNING, doubt, name) if doubt else None,
        )
    return drawn


def against_registration(drawn: Drawn, registered: Propagated, grid: Grid) -> tuple[Propagated, list[Finding]]:
    """The network's contour, unless it found none. Where the two differ widely, one of them is wrong."""
    ours, theirs, doubts = drawn.propagated.structure, registered.structure, [drawn.doubt] if drawn.doubt else []
    if not ours.contours:
        message = f"The network did not find {ours.name}, so its contour comes from the registration."
        return registered, [Finding("doubtful_contour", Severity.WARNING, message, ours.name)] * bool(theirs.contours)
    dice = overlap(mask_of(ours, grid), mask_of(theirs, grid))[0] or 0 if theirs.contours else 0
    if dice < LEAST_AGREEMENT:
        message = f"The network and the registration disagree about {ours.name} (Dice {dice:.2f}); check it."
        doubts = [Finding("doubtful_contour", Severity.WARNING, message, ours.name)]
    return Propagated(
        replace(theirs, contours=ours.contours, slab_mm=ours.slab_mm),
        drawn.propagated.truncated or registered.truncated,
    ), doubts


def site_of(scan: CtSeries, protocols: Sequence[Protocol]) -> Protocol | None:
    """By the scan's own word for the part of the body, if it has one that a protocol claims."""
    part = text(scan.attributes, "BodyPartExamined").upper()
    return next((protocol for protocol in protocols if part in protocol.body_parts), None)


def judge_alone(segmenter: Segmenter, drawn: dict[str, Drawn], patient_id: str) -> list[Finding]:
    """With no plan to compare with, a sound network that misses most organs is looking at something else."""
    doubts, missed = (
        [item.doubt for item in drawn.values() if item.doubt],
        sum(not item.is_plausible for item in drawn.values()),
    )
    if (segmenter.dice or 0) < COMPETENT_DICE:
        message = f"The network scored a mean Dice of only {segmenter.dice or 0:.2f} when it was trained."
    elif missed > len(drawn) / 2:
        raise InputError(
            f"The scan may be of another site than the bundle's, the {segmenter.site}: "
            f"{missed} of its {len(drawn)} organs are absent or implausible. Give a --plan, or another bundle."
        )
    elif len(doubts) > len(drawn) / 2:
        message = "The network doubts most of its contours: this scan is unlike those that it was trained on."
    elif segmenter.simulated and not patient_id.startswith(SIMULATED):
        message = "The network has seen only simulated patients, and on real ones it can be wrong with no other sign."
    else:
        return doubts
    return [Finding("weak_model", Severity.ACTION, message), *doubts]
