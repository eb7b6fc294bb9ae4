"""The dose work that is owed. Each day builds on the one before, so a course's days are worked in order."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from sqlalchemy import exists, or_, select
from sqlalchemy.orm import aliased

from interfraction.clinic.dose_tracking.goals import judge_dose
from interfraction.db import Session
from interfraction.db.columns import now
from interfraction.db.database import Database
from interfraction.db.models import Course, DailyDose, Fraction, Result, Scan, Series, State, StoredFinding
from interfraction.db.views import stands
from interfraction.protocols import Protocol

LEASE = timedelta(seconds=30)
UNDER_WAY = State.RECEIVING, State.QUEUED, State.RUNNING


@dataclass(frozen=True)
class DoseJob:
    dose_id: int
    key: str
    earlier_id: int | None  # the latest earlier day that was accumulated


def schedule_doses(session: Session, course: Course) -> None:
    """Give each result a key of all that its dose depends on. One whose key is new is owed."""
    found = select(Scan, Result, DailyDose).select_from(Scan).join(Fraction).join(Series).outerjoin(Result, stands())
    found = found.outerjoin(DailyDose, DailyDose.result_id == Result.id).where(Fraction.course_id == course.id)
    rows = session.execute(found.order_by(Series.acquired_at, Scan.id)).all()
    failed = select(StoredFinding.result_id).where(StoredFinding.code == "registration_failed")
    unfit = set(
        session.scalars(failed.where(StoredFinding.result_id.in_([result.id for _, result, _ in rows if result])))
    )
    numbers, last = dict(_numbered(course.fractions)), {scan.fraction_id: (scan, result) for scan, result, _ in rows}
    # A fraction with no usable scan is counted with the scanned day before it.
    starts = [
        numbers[key]
        for key, (scan, result) in last.items()
        if key in numbers and (scan.state in UNDER_WAY or (result and result.id not in unfit))
    ]
    chain, total, named = "", None, sorted({line.rpartition(":")[0] for line in course.goals or ()})
    for scan, result, dose in rows:
        if result is None:
            continue
        assert scan.fraction
        total, number = scan.fraction.planned or total, None if result.id in unfit else numbers.get(scan.fraction_id)
        is_last = last[scan.fraction_id][0] is scan and number is not None
        following = [start - 1 for start in starts if start > (number or 0)]
        delivered = min(following, default=max(numbers.values())) if is_last else number
        contours = (scan.series.truth or result.automatic).digest
        key = hashlib.sha256(
            repr((result.folder, scan.plan_dose, contours, delivered, total, named, chain)).encode()
        ).hexdigest()
        dose = dose or DailyDose(result_id=result.id)
        dose.wanted, dose.delivered, dose.total, dose.is_chained = key, delivered, total, is_last
        dose.is_pending = key != dose.made
        session.add(dose)
        chain = key if is_last else chain


def _numbered(fractions: Sequence[Fraction]) -> Iterator[tuple[int | None, int]]:
    """By the records. A scan day without one counts as a fraction, unless later records leave no room for it."""
    count, ordered = 0, sorted(fractions, key=lambda fraction: fraction.day)
    for place, fraction in enumerate(ordered):
        following = next((later.number for later in ordered[place + 1 :] if later.number), None)
        number = fraction.number or count + 1
        if number > count and (fraction.number or following is None or following > number):
            yield fraction.id, (count := number)


def courses_owed(database: Database) -> Sequence[int]:
    """Those with no scan under way, since its own run will see to the course."""
    other, its_day = aliased(Scan), aliased(Fraction)
    is_busy = exists().where(
        other.fraction_id == its_day.id,
        its_day.course_id == Fraction.course_id,
        other.state.in_((State.QUEUED, State.RUNNING)),
    )
    owed = select(Fraction.course_id).select_from(DailyDose).join(Result).join(Scan, stands()).join(Fraction)
    is_free = or_(DailyDose.claimed_at.is_(None), DailyDose.claimed_at < now() - LEASE)
    with database.read() as session:
        return session.scalars(owed.where(DailyDose.is_pending, is_free, ~is_busy).distinct()).all()


def any_owed(database: Database) -> bool:
    with database.read() as session:
        return (
            session.scalar(select(DailyDose.id).join(Result).join(Scan, stands()).where(DailyDose.is_pending).limit(1))
            is not None
        )


def claim(database: Database, course_id: int) -> DoseJob | None:
    """The course's first day that is owed, unless another run has it."""
    days = select(DailyDose).join(Result).join(Scan, stands()).join(Fraction).join(Series, Scan.series_id == Series.id)
    with database.write() as session:
        earlier = None
        for dose in session.scalars(
            days.where(Fraction.course_id == course_id).order_by(Series.acquired_at, Scan.id)
        ).all():
            if dose.is_pending:
                if dose.claimed_at and dose.claimed_at > now() - LEASE:
                    return None
                dose.claimed_at = now()
                return DoseJob(dose.id, dose.wanted, earlier)
            earlier = dose.id if dose.is_chained and dose.is_accumulated else earlier
    return None


def store(database: Database, job: DoseJob, protocol: Protocol, **outcome: Any) -> bool:
    """False if its inputs have changed meanwhile."""
    with database.write() as session:
        if (dose := session.get(DailyDose, job.dose_id)) is None:
            return False
        dose.claimed_at = None
        if dose.wanted != job.key:
            return False
        blank = {
            "problem": None,
            "record": None,
            "depth_mm": None,
            "beam": None,
            "radiation": None,
            "is_accumulated": False,
        }
        for name, value in (blank | outcome).items():
            setattr(dose, name, value)
        dose.made, dose.is_pending = job.key, False
        judge_dose(dose, protocol)
        return True


def make_again(database: Database, dose_id: int, waiting: DoseJob) -> None:
    """An earlier day's file is lost."""
    with database.write() as session:
        session.get_one(DailyDose, waiting.dose_id).claimed_at = None
        dose = session.get_one(DailyDose, dose_id)
        dose.made, dose.is_pending = None, True
