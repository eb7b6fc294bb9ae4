"""These queries serve the commands and the pages."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, exists, func, select, true
from sqlalchemy.orm import InstrumentedAttribute, aliased, contains_eager, joinedload, selectinload

from interfraction.db.database import AnyRow, Session
from interfraction.db.models import (
    Course,
    Export,
    Fraction,
    Patient,
    PatientModel,
    Plan,
    Result,
    Scan,
    Series,
    State,
    StoredObject,
)


def is_current(with_drafts: bool = False) -> ColumnElement[bool]:
    """Join a scan to its result, unless that is superseded. A draft holds the contours of a run under way."""
    later, is_done = aliased(Result), Scan.state == State.DONE
    is_last = ~exists().where(later.scan_id == Result.scan_id, later.id > Result.id)
    is_draft = (Scan.state == State.RUNNING) & (Result.inputs == "")
    return (Result.scan_id == Scan.id) & (is_done | is_draft if with_drafts else is_done) & is_last


def all_scans(session: Session, patient: Patient | None = None) -> Sequence[Scan]:
    """Return every scan, or one patient's, in order of acquisition and with all that belongs to each."""
    results, series = selectinload(Scan.results), contains_eager(Scan.series)
    query = select(Scan).join(Scan.series).where(Series.patient_id == patient.id if patient else true())
    query = query.options(series.joinedload(Series.patient), series.selectinload(Series.structure_sets))
    query = query.options(joinedload(Scan.fraction).joinedload(Fraction.course), joinedload(Scan.plan))
    query = query.options(selectinload(Scan.decisions), results.selectinload(Result.findings))
    return session.scalars(query.order_by(Series.acquired_at, Scan.id)).all()


def counts_by_state(session: Session, table: type[Scan | Export]) -> Counter[str]:
    """Count the scans or the exports in each state."""
    return Counter(dict(session.execute(select(table.state, func.count()).group_by(table.state)).all()))


def latest(session: Session, table: type[AnyRow], most: int) -> Sequence[AnyRow]:
    """Return the last few rows of a table, latest first."""
    return session.scalars(select(table).order_by(table.id.desc()).limit(most)).all()


def last_received_at(session: Session) -> datetime | None:
    """Return the moment when a slice last came."""
    return session.scalar(select(func.max(Series.received_at)))


def patient_models(session: Session) -> Sequence[PatientModel]:
    """Return every patient-specific model, oldest first, with its plan and patient loaded."""
    with_patient = joinedload(PatientModel.plan).joinedload(Plan.course).joinedload(Course.patient)
    return session.scalars(select(PatientModel).options(with_patient).order_by(PatientModel.id)).all()


def values_of(session: Session, column: InstrumentedAttribute[Any], **equal: object) -> Sequence[Any]:
    """Return one column of the rows whose other columns have some values."""
    return session.scalars(select(column).filter_by(**equal).order_by(column.class_.id)).all()


def scanned_patients(session: Session) -> Sequence[Patient]:
    """Return the patients with a scan or a treated day. The latest to be sent anything comes first."""
    scanned = select(Series.patient_id).join(Scan).union(select(Course.patient_id).join(Fraction))
    newest = select(func.max(Series.id)).where(Series.patient_id == Patient.id).scalar_subquery()
    return session.scalars(select(Patient).where(Patient.id.in_(scanned)).order_by(newest.desc())).all()


def set_aside(session: Session) -> list[tuple[str | None, int, str]]:
    """Return the patient ID, count and reason of the objects that are kept and not used, latest first."""
    query = (
        select(Patient.dicom_id, func.count(), StoredObject.set_aside)
        .select_from(StoredObject)
        .outerjoin(Patient)
        .where(StoredObject.set_aside.is_not(None))
        .group_by(Patient.dicom_id, StoredObject.set_aside)
        .order_by(func.max(StoredObject.id).desc())
    )
    return [(patient_id, count, reason or "") for patient_id, count, reason in session.execute(query.limit(100))]
