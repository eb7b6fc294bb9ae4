"""What an RT Plan says about its structure set and its fractions."""

from dataclasses import dataclass

from pydicom import Dataset

from interfraction.dicom.files import parsing
from interfraction.dicom.header import referenced_uids, text


@dataclass(frozen=True)
class RtPlan:
    uid: str
    label: str
    structure_set_uid: str | None
    fractions_planned: int | None


def read_rtplan(dataset: Dataset) -> RtPlan:
    with parsing("The plan"):
        groups = dataset.get("FractionGroupSequence") or ()
        return RtPlan(
            uid=text(dataset, "SOPInstanceUID"),
            label=text(dataset, "RTPlanLabel"),
            structure_set_uid=next(iter(referenced_uids(dataset, "ReferencedStructureSetSequence")), None),
            fractions_planned=sum(int(group.get("NumberOfFractionsPlanned") or 0) for group in groups) or None,
        )
