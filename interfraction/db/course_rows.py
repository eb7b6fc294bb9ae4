"""These queries read a whole course at once, for its trends and its dose."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import contains_eager, selectinload

from interfraction.db.database import Session
from interfraction.db.models import (
    Course,
    DailyDose,
    Plan,
    Result,
    Scan,
    Series,
)


def scans_of(session: Session, course: Course) -> Sequence[Scan]:
    """Return a course's scans in order of acquisition, with all that their assessment reads."""
    query = select(Scan).join(Series).join(Plan, Scan.plan_id == Plan.id).where(Plan.course_id == course.id)
    sets, results = contains_eager(Scan.series).selectinload(Series.structure_sets), selectinload(Scan.results)
    query = query.options(sets, selectinload(Scan.exports), selectinload(Scan.decisions))
    query = query.options(
        *(results.selectinload(part) for part in (Result.findings, Result.changes, Result.accuracies))
    )
    query = query.options(results.selectinload(Result.dose).undefer(DailyDose.record))
    return session.scalars(query.where(Series.acquired_at.is_not(None)).order_by(Series.acquired_at, Scan.id)).all()


def first_contoured_at(session: Session, course: Course) -> datetime | None:
    """Return the moment of a course's first result."""
    query = select(func.min(Result.contoured_at)).join(Scan).join(Plan, Scan.plan_id == Plan.id)
    return session.scalar(query.where(Plan.course_id == course.id))
