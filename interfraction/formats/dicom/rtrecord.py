"""An RT Beams Treatment Record is read for what was delivered."""

from dataclasses import dataclass

from pydicom import Dataset

from interfraction.errors import InputError
from interfraction.formats.dicom.files import parsing
from interfraction.formats.dicom.header import moment, referenced_uids, whole_number
from interfraction.formats.dicom.rtplan import is_treatment


@dataclass(frozen=True)
class TreatmentRecord:
    """A treatment record says which fraction of which plan was delivered on a day."""

    day: str  # ISO 8601
    plan_uid: str | None
    group: int  # the plan's fraction group
    number: int | None  # within that group
    planned: int | None


def read_record(dataset: Dataset) -> TreatmentRecord | None:
    """Read a treatment record, or return None if it shows no treatment beam as delivered."""
    with parsing("The treatment record"):
        beams = dataset.get("TreatmentSessionBeamSequence") or dataset.get("TreatmentSessionIonBeamSequence") or ()
        beams = [beam for beam in beams if is_treatment(beam) and beam.get("DeliveredPrimaryMeterset") != 0]
        if not beams:
            return None
        points = beams[0].get("ControlPointDeliverySequence") or beams[0].get("IonControlPointDeliverySequence")
        treated_at = moment(dataset, "Treatment") or (moment(points[0], "TreatmentControlPoint") if points else None)
        if treated_at is None:
            raise InputError("The treatment record has no treatment date; correct it at the source.")
        return TreatmentRecord(
            day=treated_at.date().isoformat(),
            plan_uid=next(iter(referenced_uids(dataset, "ReferencedRTPlanSequence")), None),
            group=whole_number(dataset, "ReferencedFractionGroupNumber") or 1,
            number=max(whole_number(beam, "CurrentFractionNumber") or 0 for beam in beams) or None,
            planned=whole_number(dataset, "NumberOfFractionsPlanned") or None,
        )
