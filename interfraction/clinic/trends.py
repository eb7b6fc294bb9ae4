"""A course's days from the database, and the findings that only several days show."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from sqlalchemy import select

from interfraction.db import Session
from interfraction.db.contours import REJECTED
from interfraction.db.models import (
    Contour,
    Course,
    Fraction,
    OrganAccuracy,
    OrganChange,
    Result,
    Scan,
    Series,
    StoredFinding,
    StoredStructureSet,
)
from interfraction.db.views import stands
from interfraction.protocols import Protocol, Role
from interfraction.protocols.matching import protocol_of
from interfraction.qa.trends import LASTING, Day, OrganDay, systematic_changes


def days_of(session: Session, course: Course) -> list[Day]:
    """Each day's last scan, if it has a result that can be believed."""
    columns = Scan.id, Result.id, Fraction.scan_day, Series.acquired_at, Scan.plan_id, Result.engine, Result.outline_mm
    query = select(*columns).select_from(Scan).join(Fraction).join(Series).outerjoin(Result, stands())
    rows: Iterable[Any] = session.execute(
        query.where(Fraction.course_id == course.id).order_by(Series.acquired_at, Scan.id)
    )
    days = {day.result_id: day for day in {row.scan_day: Day(*row) for row in rows}.values() if day.result_id}
    failed = select(StoredFinding.result_id).where(
        StoredFinding.result_id.in_(days), StoredFinding.code == "registration_failed"
    )
    for result_id in set(session.scalars(failed)):
        del days[result_id]
    reviewed = select(OrganAccuracy.result_id, OrganAccuracy.organ, OrganAccuracy.reviewed_volume_cc)
    reviewed = reviewed.where(OrganAccuracy.result_id.in_(days), ~OrganAccuracy.unchanged)
    approved: dict[tuple[int, str], float | None] = {(key, name): cc for key, name, cc in session.execute(reviewed)}
    rejected = select(Result.id, Contour.name).select_from(Result).join(Scan)
    rejected = rejected.join(StoredStructureSet, StoredStructureSet.series_id == Scan.series_id).join(Contour)
    rejected = rejected.where(
        Result.id.in_(days), StoredStructureSet.reviewed_at.is_not(None), Contour.note == REJECTED
    )
    approved |= dict.fromkeys(session.execute(rejected))
    changes = select(OrganChange.__table__).where(OrganChange.result_id.in_(days))
    for row in session.execute(changes.where(OrganChange.role.not_in((Role.BODY, Role.AID))).order_by(OrganChange.id)):
        volume_cc = approved.get((row.result_id, row.organ), row.volume_cc)
        moved = (None, None) if volume_cc is None else (row.shift_from_plan_mm, row.dice_to_plan)
        days[row.result_id].organs[row.organ] = OrganDay(
            row.role, volume_cc, row.planned_volume_cc, row.truncated, *moved
        )
    return list(days.values())


def judge_systematic_changes(session: Session, course: Course, protocols: Iterable[Protocol]) -> None:
    """Worked out afresh for every day, since days come in any order and reviews change them."""
    days, protocol = days_of(session, course), protocol_of(course.site, protocols)
    wanted = {
        (day.result_id, finding.message): finding
        for count, day in enumerate(days, start=1)
        for finding in systematic_changes(days[:count], protocol)
    }
    held = select(StoredFinding).join(Result).join(Scan).join(Fraction)
    for row in session.scalars(held.where(Fraction.course_id == course.id, StoredFinding.code == LASTING)).all():
        if wanted.pop((row.result_id, row.message), None) is None:
            session.delete(row)
    for (result_id, _), finding in wanted.items():
        session.add(StoredFinding(result_id=result_id, **asdict(finding) | {"severity": int(finding.severity)}))
