"""An RT Plan is read for its structure set and its beams."""

from dataclasses import dataclass, field

from pydicom import Dataset

from interfraction.formats.dicom.files import parsing
from interfraction.formats.dicom.header import referenced_uids, text, whole_number


@dataclass(frozen=True)
class RtPlan:
    """This much of an RT Plan is needed to link it to its structure set and its doses."""

    uid: str
    label: str
    structure_set_uid: str | None
    beams: dict[str, list[int]] = field(default_factory=dict)  # the treatment beams of each fraction group, by number


def read_rtplan(dataset: Dataset) -> RtPlan:
    """Read a photon or ion plan, leaving out its set-up beams."""
    with parsing("The plan"):
        beams = dataset.get("BeamSequence") or dataset.get("IonBeamSequence") or ()
        set_up = {whole_number(beam, "BeamNumber") for beam in beams if not is_treatment(beam)}
        groups = {
            str(whole_number(group, "FractionGroupNumber")): [
                number
                for beam in group.get("ReferencedBeamSequence") or ()
                if (number := whole_number(beam, "ReferencedBeamNumber")) is not None and number not in set_up
            ]
            for group in dataset.get("FractionGroupSequence") or ()
        }
        structure_set_uid = next(iter(referenced_uids(dataset, "ReferencedStructureSetSequence")), None)
        return RtPlan(text(dataset, "SOPInstanceUID"), text(dataset, "RTPlanLabel"), structure_set_uid, groups)


def is_treatment(beam: Dataset) -> bool:
    """Tell whether a beam of a plan or a record treats, and is not for set-up or a portal image."""
    return text(beam, "TreatmentDeliveryType") in ("TREATMENT", "CONTINUATION", "")
