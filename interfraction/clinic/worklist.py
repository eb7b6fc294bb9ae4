"""The worklist: who needs attention, worst first."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, timedelta
from enum import IntEnum, StrEnum
from typing import Any

from sqlalchemy import ColumnElement, and_, exists, or_, select, true
from sqlalchemy.orm import aliased

from interfraction.db import Session
from interfraction.db.columns import now
from interfraction.db.models import (
    Course,
    DailyDose,
    Decision,
    Fraction,
    Patient,
    Result,
    Scan,
    Series,
    State,
    StoredFinding,
)
from interfraction.db.views import fraction_label, numbered, stands
from interfraction.qa.findings import Severity

ON_TREATMENT = timedelta(days=14)  # since a patient's last scan came
OVERDUE = timedelta(days=4)  # longer than a weekend
MOST_SCANS = 3000
_COMMAND = re.compile(
    r"with --organ .*`resolve`|(with )?`(interfraction )?resolve[^`]*`"
)  # which the dashboard replaces


class Priority(IntEnum):
    REVIEWED = 0
    WITHIN_LEVELS = 1
    UNDER_WAY = 2
    NO_SCAN = 3
    WARNING = 4
    ACTION = 5
    HELD = 6
    FAILED = 7


class View(StrEnum):
    OPEN = "To review"
    DAY = "By day"
    ALL = "All"


@dataclass(frozen=True)
class WorklistItem:
    priority: Priority
    state: str  # of the scan, or the decision on it
    patient: int
    patient_id: str
    name: str
    fraction: str
    at: datetime | date | None
    scan: int | None = None
    linac: str = ""
    reasons: list[str] = field(default_factory=list)
    others: int = 0  # the patient's other scans that await review


def worklist(session: Session, view: View, search: str = "", day: date | None = None) -> list[WorklistItem]:
    """To review: one row for each patient's worst undecided scan, and one for each unfinished or missing scan."""
    day, wanted = day or date.today(), _matching(search)
    if view is View.ALL:
        return _scans(session, wanted)
    if view is View.DAY:
        start, end = datetime.combine(day, time()), datetime.combine(day + timedelta(1), time())
        on_the_day = or_(
            and_(Series.acquired_at >= start, Series.acquired_at < end),
            and_(Series.received_at >= start.astimezone(), Series.received_at < end.astimezone()),
        )
        unscanned = _unscanned(session, wanted & (Fraction.day == day))
        return _ranked([*_scans(session, wanted & on_the_day), *unscanned])
    recent = aliased(Series)
    treated = select(recent.patient_id).where(recent.received_at > now() - ON_TREATMENT)
    undecided = ~exists().where(Decision.scan_id == Scan.id, ~Decision.void).correlate(Scan)
    finished = defaultdict(list)
    for item in _scans(session, wanted & Series.patient_id.in_(treated) & (Scan.state == State.DONE) & undecided):
        finished[item.patient].append(item)
    worst = [replace(_ranked(items)[0], others=len(items) - 1) for items in finished.values()]
    unfinished = _scans(session, wanted & Scan.state.in_([state for state in State if state != State.DONE]))
    later = aliased(Fraction)
    is_last = ~exists().where(later.course_id == Fraction.course_id, later.day > Fraction.day)
    missing = _unscanned(session, wanted & is_last & (Fraction.day > day - ON_TREATMENT), day - OVERDUE)
    return _ranked([*worst, *unfinished, *missing])


def items_of_patient(session: Session, patient: Patient) -> list[WorklistItem]:
    """Latest first, with the days that were treated and not scanned."""
    own = Patient.id == patient.id
    return sorted([*_scans(session, own), *_unscanned(session, own)], key=_moment, reverse=True)


def item_of(session: Session, scan: Scan) -> WorklistItem:
    return _scans(session, Scan.id == scan.id)[0]


def _matching(search: str) -> ColumnElement[bool]:
    fields = Patient.dicom_id, Patient.name
    return and_(true(), *(or_(*(f.icontains(word, autoescape=True) for f in fields)) for word in search.split()))


def _moment(item: WorklistItem) -> tuple[str, int]:
    return item.at.isoformat() if item.at else "", item.scan or 0


def _ranked(items: list[WorklistItem]) -> list[WorklistItem]:
    return sorted(items, key=lambda item: (item.priority, _moment(item)), reverse=True)


def _scans(session: Session, wanted: ColumnElement[bool]) -> list[WorklistItem]:
    query = (
        select(
            *(
                Scan.id,
                Scan.state,
                Scan.reason,
                Result.id.label("result"),
                Decision.choice,
                DailyDose.is_pending,
                Series.patient_id,
            ),
            *(Patient.dicom_id, Patient.name, Series.acquired_at, Series.station),
            *(Fraction.number, Fraction.planned, Fraction.scan_day),
        )
        .select_from(Scan)
        .join(Series)
        .join(Patient)
        .outerjoin(Fraction, Scan.fraction_id == Fraction.id)
        .outerjoin(Result, stands())
        .outerjoin(DailyDose, DailyDose.result_id == Result.id)
        .outerjoin(Decision, (Decision.scan_id == Scan.id) & ~Decision.void)
    )
    rows = session.execute(query.where(wanted).order_by(Series.acquired_at.desc()).limit(MOST_SCANS)).all()
    found = select(StoredFinding.result_id, StoredFinding.severity, StoredFinding.message).where(
        StoredFinding.result_id.in_([row.result for row in rows if row.result]), StoredFinding.severity > Severity.NOTE
    )
    findings = defaultdict(list)
    for result_id, severity, message in session.execute(
        found.order_by(StoredFinding.severity.desc(), StoredFinding.id)
    ):
        findings[result_id].append((severity, message))
    return [_item(row, findings[row.result]) for row in rows]


def _item(row: Any, findings: list[tuple[int, str]]) -> WorklistItem:
    priority = {State.FAILED: Priority.FAILED, State.HELD: Priority.HELD}.get(row.state, Priority.UNDER_WAY)
    if row.result and row.choice:
        priority = Priority.REVIEWED
    elif row.result:
        priority = Priority[Severity(findings[0][0]).name] if findings else Priority.WITHIN_LEVELS
        priority = max(priority, Priority.UNDER_WAY) if row.is_pending else priority
    who = row.patient_id, row.dicom_id, row.name.replace("^", " ").strip()
    reasons = (
        [_COMMAND.sub("on the scan's page", row.reason).replace("use on", "say so on")]
        if row.reason
        else [message for _, message in findings]
    )
    state = row.choice if priority is Priority.REVIEWED else row.state
    state = "dose" if row.result and priority is Priority.UNDER_WAY else state
    return WorklistItem(
        priority,
        state,
        *who,
        numbered(row.number, row.planned, row.scan_day),
        row.acquired_at,
        row.id,
        row.station,
        reasons,
    )


def _unscanned(session: Session, wanted: ColumnElement[bool], overdue: date = date.min) -> Iterator[WorklistItem]:
    """Days treated with no scan, and days up to `overdue` that leave their course unfinished."""
    stalled = (Fraction.day <= overdue) & (Fraction.number < Fraction.planned)
    query = select(Fraction, Patient).select_from(Fraction).join(Course).join(Patient)
    for fraction, patient in session.execute(query.where(wanted, (Fraction.scan_day == 0) | stalled)):
        reason = "Nothing has come since, and the course is unfinished."
        reason = reason if fraction.scan_day else "Treated, and no scan has come."
        who = patient.id, patient.dicom_id, patient.name.replace("^", " ").strip()
        yield WorklistItem(Priority.NO_SCAN, "no scan", *who, fraction_label(fraction), fraction.day, reasons=[reason])
