"""These queries read a whole course at once, for its trends and its dose."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import contains_eager, joinedload, selectinload

from interfraction.db.database import Session
from interfraction.db.models import (
    UNMEASURED_ROLES,
    Contour,
    Course,
    Fraction,
    OrganAccuracy,
    OrganChange,
    Plan,
    Result,
    Scan,
    Series,
    StoredStructureSet,
)
from interfraction.db.views import is_current
from interfraction.imaging.structures import ReviewMark


def scans_of(session: Session, course: Course) -> Sequence[tuple[Scan, Result | None]]:
    """Return a course's scans in order of acquisition, each with its current result, if it has one."""
    query = select(Scan, Result).select_from(Scan).join(Fraction).join(Series).outerjoin(Result, is_current())
    query = query.options(
        contains_eager(Scan.series).selectinload(Series.structure_sets), contains_eager(Scan.fraction)
    )
    query = query.options(selectinload(Result.findings), joinedload(Result.dose))
    return session.execute(query.where(Fraction.course_id == course.id).order_by(Series.acquired_at, Scan.id)).all()


def organ_changes(session: Session, result_ids: Collection[int]) -> Sequence[Any]:
    """Return the measured structures of some results as plain rows."""
    query = select(OrganChange.__table__).where(OrganChange.result_id.in_(result_ids))
    return session.execute(query.where(OrganChange.role.not_in(UNMEASURED_ROLES)).order_by(OrganChange.id)).all()


def reviewed_volumes(session: Session, result_ids: Collection[int]) -> dict[tuple[int, str], float | None]:
    """Return the volume of each organ that a review has changed, by result and name. A rejected one has None."""
    row, sets = OrganAccuracy, StoredStructureSet
    changed = select(row.result_id, row.organ, row.reviewed_volume_cc).where(row.result_id.in_(result_ids))
    rejected = select(Result.id, Contour.name).select_from(Result).join(Scan).where(Result.id.in_(result_ids))
    rejected = rejected.join(sets, sets.series_id == Scan.series_id).join(Contour)
    rejected = rejected.where(sets.reviewed_at.is_not(None), Contour.review == ReviewMark.REJECTED)
    volumes = {(key, name): cc for key, name, cc in session.execute(changed.where(~row.unchanged))}
    return volumes | dict.fromkeys(session.execute(rejected))


def first_contoured_at(session: Session, course: Course) -> datetime | None:
    """Return the moment of a course's first result."""
    query = select(func.min(Result.contoured_at)).join(Scan).join(Plan, Scan.plan_id == Plan.id)
    return session.scalar(query.where(Plan.course_id == course.id))
