"""What pulling from an archive needs to know, and what it notes."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta

from sqlalchemy import exists, or_, select

from interfraction.db import catalogue
from interfraction.db.columns import now
from interfraction.db.database import Database, Session
from interfraction.db.models import (
    DEMO_PREFIX,
    Course,
    Export,
    Fraction,
    Listing,
    Patient,
    Plan,
    Pull,
    Result,
    Scan,
    Series,
)

AWAITING_TREATMENT = timedelta(days=45)
ON_TREATMENT = timedelta(days=21)


def on_treatment(session: Session) -> Sequence[Patient]:
    """Those whose plan came lately, and those scanned or treated lately."""
    planned = exists().where(
        Series.patient_id == Patient.id, Plan.series_id == Series.id, Series.received_at > now() - AWAITING_TREATMENT
    )
    scanned = exists().where(
        Series.patient_id == Patient.id, Series.is_cbct, Series.acquired_at > datetime.now() - ON_TREATMENT
    )
    treated = exists().where(
        Course.patient_id == Patient.id, Fraction.course_id == Course.id, Fraction.day > date.today() - ON_TREATMENT
    )
    query = select(Patient).where(
        or_(planned, scanned, treated), ~Patient.dicom_id.startswith(DEMO_PREFIX), Patient.dicom_id != ""
    )
    return session.scalars(query.order_by(Patient.id)).all()


def our_own(session: Session, patient_id: int) -> set[str]:
    """The UIDs of a patient's synthetic CT series, and of every object that we have sent."""
    scts = select(Result.sct_series_uid).join(Scan).join(Series).filter_by(patient_id=patient_id)
    sent = select(Export.object_uids).join(Scan).join(Series).filter_by(patient_id=patient_id)
    return {*session.scalars(scts), *(uid for uids in session.scalars(sent) for uid in uids)}


def ensure_patient(database: Database, dicom_id: str) -> int:
    with database.write() as session:
        patient = catalogue.patient_by_id(session, dicom_id) or Patient(dicom_id=dicom_id, name="")
        session.add(patient)
        session.flush()
        return patient.id


def note_listing(database: Database, patient_id: int, series_uid: str, image_uids: set[str]) -> None:
    """From now on the series is held while it lacks any of these."""
    with database.write() as session:
        listing = catalogue.listing_of(session, patient_id, series_uid)
        if listing and set(listing.image_uids) == image_uids:
            return
        listing = listing or Listing(patient_id=patient_id, series_uid=series_uid)
        listing.image_uids, listing.changed_at = sorted(image_uids), now()
        session.add(listing)
        for series in catalogue.series_by_uid(session, series_uid):
            if series.patient_id == patient_id:
                series.receiving, series.patient.reconcile_at = True, now()


def note_pull(database: Database, peer: str, objects: int, problem: str | None) -> None:
    with database.write() as session:
        pull = session.scalar(select(Pull).filter_by(peer=peer)) or Pull(peer=peer)
        pull.finished_at, pull.objects, pull.problem = now(), objects, problem
        session.add(pull)
