"""An RT Beams Treatment Record is read for what was delivered."""

from dataclasses import dataclass

from pydicom import Dataset

from interfraction.errors import InputError
from interfraction.formats.dicom.files import parsing
from interfraction.formats.dicom.header import couch_of, moment, real_number, referenced_uids, text, whole_number
from interfraction.formats.dicom.rtplan import is_treatment


@dataclass(frozen=True)
class DeliveredBeam:
    """This is one treatment beam of a record. A linac may send a record for each beam, or one for all."""

    at: str  # ISO 8601, by the linac's clock
    plan_uid: str | None
    group: int = 1  # the plan's fraction group
    fraction: int | None = None  # within that group
    planned: int | None = None  # fractions in that group
    beam: int | None = None
    delivered_mu: float | None = None
    specified_mu: float | None = None
    is_continuation: bool = False
    is_interrupted: bool = False
    couch_mm: tuple[float, ...] | None = None


def read_record(dataset: Dataset) -> list[DeliveredBeam]:
    """Read the treatment beams that a record shows as delivered, wholly or in part."""
    with parsing("The treatment record"):
        beams = dataset.get("TreatmentSessionBeamSequence") or dataset.get("TreatmentSessionIonBeamSequence") or ()
        found = [_delivered(dataset, beam) for beam in beams if is_treatment(beam)]
        is_attempt = any(beam.is_interrupted and beam.fraction for beam in found)  # unlike a set-up field with no MU
        return found if is_attempt or any(beam.delivered_mu != 0 for beam in found) else []


def _delivered(dataset: Dataset, beam: Dataset) -> DeliveredBeam:
    points = beam.get("ControlPointDeliverySequence") or beam.get("IonControlPointDeliverySequence") or [Dataset()]
    if (at := moment(points[0], "TreatmentControlPoint") or moment(dataset, "Treatment")) is None:
        raise InputError("The treatment record has no treatment date; correct it at the source.")

    def meterset(kind: str) -> float | None:
        """A TrueBeam gives it only in the control points, where a continuation starts above zero."""
        given, running = (
            real_number(beam, f"{kind}PrimaryMeterset"),
            [real_number(p, f"{kind}Meterset") for p in points],
        )
        known = [mu for mu in running if mu is not None]
        return given if given is not None or len(known) < 2 else max(known) - known[0]

    is_interrupted = text(beam, "TreatmentTerminationStatus") not in ("NORMAL", "UNKNOWN", "")
    return DeliveredBeam(
        at=at.isoformat(),
        plan_uid=next(iter(referenced_uids(dataset, "ReferencedRTPlanSequence")), None),
        group=whole_number(dataset, "ReferencedFractionGroupNumber") or 1,
        fraction=whole_number(beam, "CurrentFractionNumber") or None,
        planned=whole_number(dataset, "NumberOfFractionsPlanned") or None,
        beam=whole_number(beam, "ReferencedBeamNumber"),
        delivered_mu=meterset("Delivered"),
        specified_mu=meterset("Specified") or None,
        is_continuation=text(beam, "TreatmentDeliveryType") == "CONTINUATION",
        is_interrupted=is_interrupted,
        couch_mm=couch_of(points[0]),
    )
