"""Queries for taking objects in and linking them."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from sqlalchemy import select, update

from interfraction.db.columns import now
from interfraction.db.database import Session
from interfraction.db.models import (
    Listing,
    Origin,
    Patient,
    Result,
    Scan,
    Series,
    State,
    StoredObject,
    StoredStructureSet,
)


def object_by_digest(session: Session, digest: str) -> StoredObject | None:
    return session.scalar(select(StoredObject).filter_by(digest=digest))


def patient_by_id(session: Session, dicom_id: str) -> Patient | None:
    return session.scalar(select(Patient).filter_by(dicom_id=dicom_id))


def series_by_uid(session: Session, uid: str) -> Sequence[Series]:
    """More than one only if slices of one series carry different patient IDs."""
    return session.scalars(select(Series).filter_by(uid=uid)).all()


def slices_of(session: Session, series: Series) -> Sequence[StoredObject]:
    return session.scalars(select(StoredObject).filter_by(series_id=series.id).order_by(StoredObject.id)).all()


def objects_of(session: Session, patient: Patient, kind: str) -> Sequence[StoredObject]:
    """The patient's objects of one kind, other than slices."""
    query = select(StoredObject).filter_by(patient_id=patient.id, series_id=None, kind=kind)
    return session.scalars(query.order_by(StoredObject.id)).all()


def outdated_objects(session: Session, most: int) -> Sequence[StoredObject]:
    return session.scalars(select(StoredObject).filter_by(outdated=True).limit(most)).all()


def not_come(session: Session, patient_id: int, uids: Iterable[str]) -> set[str]:
    """Those of some objects that have not come for a patient, or have come only damaged."""
    absent = set(uids)
    query = select(StoredObject).where(StoredObject.patient_id == patient_id, StoredObject.uid.in_(absent))
    return absent - {stored.uid for stored in session.scalars(query) if not stored.details.get("damaged")}


def listing_of(session: Session, patient_id: int, series_uid: str) -> Listing | None:
    return session.scalar(select(Listing).filter_by(patient_id=patient_id, series_uid=series_uid))


def received_sets(session: Session, patient: Patient) -> Sequence[StoredStructureSet]:
    query = select(StoredStructureSet).filter_by(patient_id=patient.id, origin=Origin.RECEIVED)
    return session.scalars(query.order_by(StoredStructureSet.id)).all()


def set_of_object(session: Session, stored: StoredObject) -> StoredStructureSet | None:
    session.flush()
    return session.scalar(select(StoredStructureSet).filter_by(object_id=stored.id))


def series_of_synthetic_ct(session: Session, sct_uids: Sequence[str]) -> Series | None:
    """The CBCT from which one of our synthetic CTs was made."""
    return session.scalar(select(Series).join(Scan).join(Result).where(Result.sct_series_uid.in_(sct_uids)))


def planning_frame_is_anothers(session: Session, patient: Patient, frame_uids: set[str]) -> bool:
    query = select(Series.id).where(Series.frame_uid.in_(frame_uids), Series.patient_id != patient.id, ~Series.is_cbct)
    return session.scalar(query.limit(1)) is not None


def patients_due(session: Session, moment: datetime) -> Sequence[int]:
    return session.scalars(
        select(Patient.id).where(Patient.reconcile_at <= moment).order_by(Patient.reconcile_at)
    ).all()


def look_again_at_held(session: Session) -> None:
    """A change of settings or protocols may free a held scan."""
    held = select(Series.patient_id).join(Scan).where(Scan.state == State.HELD)
    session.execute(update(Patient).where(Patient.id.in_(held)).values(reconcile_at=now()))
