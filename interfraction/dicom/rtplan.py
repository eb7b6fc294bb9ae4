"""What an RT Plan says about its structure set."""

from dataclasses import dataclass

from pydicom import Dataset

from interfraction.dicom.files import parsing
from interfraction.dicom.header import referenced_uids, text


@dataclass(frozen=True)
class RtPlan:
    uid: str
    label: str
    structure_set_uid: str | None


def read_rtplan(dataset: Dataset) -> RtPlan:
    with parsing("The plan"):
        return RtPlan(
            uid=text(dataset, "SOPInstanceUID"),
            label=text(dataset, "RTPlanLabel"),
            structure_set_uid=next(iter(referenced_uids(dataset, "ReferencedStructureSetSequence")), None),
        )
