"""A patient's objects, other than slices, as linking needs them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from interfraction.db import Session
from interfraction.db.models import Origin, Patient, Series, StoredObject, StoredStructureSet
from interfraction.formats.dicom.header import Identity, ObjectKind
from interfraction.formats.dicom.reg import Reg, RegisteredFrame
from interfraction.formats.dicom.rtdose import RtDose
from interfraction.formats.dicom.rtplan import RtPlan
from interfraction.formats.dicom.rtrecord import TreatmentRecord


def frozen(values: dict[str, Any]) -> dict[str, Any]:
    """Turn the lists in some stored JSON back into the tuples that they were."""
    return {key: tuple(value) if isinstance(value, list) else value for key, value in values.items()}


def made_at(stored: StoredObject) -> datetime | None:
    """Return when an object was made, by its sender's clock."""
    return datetime.fromisoformat(stored.details["made_at"]) if stored.details["made_at"] else None


def identity_of(item: Series | StoredObject) -> Identity:
    """Return the patient ID, name and birth date that a series or an object gives."""
    if isinstance(item, Series):
        return Identity(item.patient.dicom_id, item.patient_name, item.birth_date)
    return Identity(**item.details["identity"])


@dataclass(frozen=True)
class Evidence:
    """The evidence is a patient's REGs, RT Plans, structure sets, treatment records and RT Doses."""

    regs: dict[Reg, StoredObject]
    rtplans: dict[str, RtPlan]
    structure_sets: Sequence[tuple[StoredStructureSet, StoredObject]]
    records: dict[StoredObject, TreatmentRecord]
    doses: dict[RtDose, StoredObject]
    rtplan_digests: dict[str, str]  # by UID

    @classmethod
    def gather(cls, session: Session, patient: Patient) -> Self:
        """Read a patient's evidence from the catalogue."""

        def read(kind: ObjectKind, key: str) -> list[tuple[StoredObject, Any]]:
            objects = session.every(StoredObject, patient_id=patient.id, series_id=None, kind=kind)
            return [(stored, stored.details[key]) for stored in objects if key in stored.details]

        regs: dict[Reg, StoredObject] = {}
        for stored, values in read(ObjectKind.REGISTRATION, "frames"):
            frames = tuple(RegisteredFrame(**frozen(frame)) for frame in values)
            regs.setdefault(Reg(stored.uid, identity_of(stored), made_at(stored), frames), stored)
        rtplans = {stored.digest: RtPlan(**values) for stored, values in read(ObjectKind.PLAN, "plan")}
        received = session.every(StoredStructureSet, patient_id=patient.id, origin=Origin.RECEIVED)
        sets = [(item, item.source) for item in received if item.source]
        records = {stored: TreatmentRecord(**values) for stored, values in read(ObjectKind.RECORD, "record")}
        doses = {RtDose(**frozen(values)): stored for stored, values in read(ObjectKind.DOSE, "dose")}
        digests = {plan.uid: digest for digest, plan in rtplans.items()}
        return cls(regs, {plan.uid: plan for plan in rtplans.values()}, sets, records, doses, digests)

    def image_lists(self, frame_uid: str) -> list[set[str]]:
        """Return the slices that each REG and structure set says there are in a frame."""
        drawn_on = [stored.details for _, stored in self.structure_sets]
        return [reg.images_in(frame_uid) for reg in self.regs] + [
            set(details["image_uids"]) for details in drawn_on if details["frame_uid"] == frame_uid
        ]
