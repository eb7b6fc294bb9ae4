"""Scans and patients as people are shown them."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Select, exists, func, select
from sqlalchemy.orm import aliased, contains_eager, joinedload, selectinload

from interfraction.clinic.export.queue import in_trouble
from interfraction.db.database import Session
from interfraction.db.models import Course, Fraction, Patient, Pull, Result, Scan, Series, State, StoredObject
from interfraction.errors import InputError
from interfraction.qa.findings import Severity
from interfraction.settings import Home


def _scans() -> Select[Scan]:
    results = selectinload(Scan.results)
    return (
        select(Scan)
        .join(Scan.series)
        .options(
            contains_eager(Scan.series).joinedload(Series.patient),
            joinedload(Scan.fraction).joinedload(Fraction.course),
            contains_eager(Scan.series).selectinload(Series.structure_sets),
            joinedload(Scan.plan),
            selectinload(Scan.deliveries),
            selectinload(Scan.decisions),
            results.selectinload(Result.findings),
            results.selectinload(Result.changes),
        )
        .order_by(Series.acquired_at, Scan.id)
    )


def stands() -> ColumnElement[bool]:
    """Joins a scan to its result, unless that is superseded."""
    later = aliased(Result)
    is_last = ~exists().where(later.scan_id == Result.scan_id, later.id > Result.id)
    return (Result.scan_id == Scan.id) & (Scan.state == State.DONE) & is_last


def find_scan(session: Session, scan_id: int) -> Scan:
    scan = session.get(Scan, scan_id)
    if scan is None:
        raise InputError(f"There is no scan {scan_id}; `interfraction status` lists them.")
    return scan


def find_patient(session: Session, dicom_id: str) -> Patient:
    patient = session.scalar(select(Patient).filter_by(dicom_id=dicom_id))
    if patient is None:
        raise InputError("No patient has that ID.")
    return patient


def all_scans(session: Session) -> Sequence[Scan]:
    return session.scalars(_scans()).all()


def scans_of_patient(session: Session, patient: Patient) -> Sequence[Scan]:
    return session.scalars(_scans().where(Series.patient_id == patient.id)).all()


def reasons(scan: Scan) -> list[str]:
    """Why a scan needs attention, if it does."""
    findings = scan.result.worst_first if scan.result else ()
    return [scan.reason] if scan.reason else [row.message for row in findings if row.severity > Severity.NOTE]


def result_in(session: Session, folder: str) -> Result | None:
    return session.scalar(select(Result).filter_by(folder=folder))


def patient_names(session: Session) -> dict[int, str]:
    """By row number, of those with a scan or a treated day. The latest to be sent anything comes first."""
    scanned = select(Series.patient_id).join(Scan).union(select(Course.patient_id).join(Fraction))
    latest = select(func.max(Series.id)).where(Series.patient_id == Patient.id).scalar_subquery()
    query = select(Patient.id, Patient.dicom_id, Patient.name).where(Patient.id.in_(scanned)).order_by(latest.desc())
    return {key: f"{dicom_id} · {name.replace('^', ' ')}" for key, dicom_id, name in session.execute(query)}


def fraction_label(fraction: Fraction | None) -> str:
    return numbered(fraction.number, fraction.planned, fraction.scan_day) if fraction else ""


def numbered(number: int | None, planned: int | None, scan_day: int | None) -> str:
    """Not every fraction is imaged, so the count of scanned days is never called a fraction number."""
    if number:
        return f"Fraction {number}" + (f" of {planned}" if planned else "")
    return f"Scan day {scan_day}" if scan_day else ""


def set_aside(session: Session) -> list[tuple[str | None, int, str]]:
    """Patient ID, count and reason of the objects that are kept and not used, latest first."""
    query = (
        select(Patient.dicom_id, func.count(), StoredObject.set_aside)
        .select_from(StoredObject)
        .outerjoin(Patient)
        .where(StoredObject.set_aside.is_not(None))
        .group_by(Patient.dicom_id, StoredObject.set_aside)
        .order_by(func.max(StoredObject.id).desc())
    )
    return [(patient_id, count, reason or "") for patient_id, count, reason in session.execute(query.limit(100))]


def troubles(session: Session, home: Home) -> list[tuple[str, str, str | None]]:
    """Peer, matter and reason of each export and scheduled pull that is failing."""
    scheduled = [name for name, peer in home.settings.peers.items() if peer.pull]
    pulls = session.scalars(select(Pull).where(Pull.peer.in_(scheduled), Pull.problem.is_not(None)))
    return [
        *((d.destination, f"Export of scan {d.scan_id}, {d.state}", d.reason) for d in in_trouble(session)),
        *((p.peer, f"Pull at {p.finished_at.astimezone():%Y-%m-%d %H:%M}", p.problem) for p in pulls),
    ]


def summary_of(fraction: Fraction) -> dict[str, Any]:
    """One item of `fractions --json`."""
    return {
        "site": fraction.course.site,
        "day": fraction.day.isoformat(),
        "fraction": fraction.number,
        "fractions_planned": fraction.planned,
        "scan_day": fraction.scan_day or None,
        "scans": sorted(scan.id for scan in fraction.scans),
    }
