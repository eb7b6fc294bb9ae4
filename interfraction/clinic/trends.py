"""A course's days are gathered here for its trends, and judged for the changes that only several days show."""

from interfraction.clinic.findings import has_finding, replace_findings
from interfraction.db import Session, course_rows
from interfraction.db.models import Course
from interfraction.protocols import Protocol
from interfraction.qa.findings import Code
from interfraction.qa.trends import Day, OrganDay, systematic_changes


def days_of(session: Session, course: Course) -> list[Day]:
    """Return each day's last scan, if it has a result whose registration did not fail."""
    last = {scan.fraction: (scan, result) for scan, result in course_rows.scans_of(session, course)}
    days = {}
    for fraction, (scan, result) in last.items():
        if result and not has_finding(result, Code.REGISTRATION_FAILED):
            assert fraction and scan.series.acquired_at and scan.plan_id
            about = fraction.scan_day, scan.series.acquired_at, scan.plan_id, result.engine, result.outline_mm
            days[result.id] = Day(scan.id, result.id, *about)
    reviewed = course_rows.reviewed_volumes(session, days)
    for row in course_rows.organ_changes(session, days):
        volume_cc = reviewed.get((row.result_id, row.organ), row.volume_cc)
        moved = (None, None) if volume_cc is None else (row.shift_from_plan_mm, row.dice_to_plan)
        organ = OrganDay(row.role, volume_cc, row.planned_volume_cc, row.truncated, *moved)
        days[row.result_id].organs[row.organ] = organ
    return list(days.values())


def judge_systematic_changes(session: Session, course: Course, protocol: Protocol) -> None:
    """Find every day's systematic changes afresh, since days come in any order and reviews change them."""
    results, days = [result for _, result in course_rows.scans_of(session, course) if result], days_of(session, course)
    found = {day.result_id: systematic_changes(days[:count], protocol) for count, day in enumerate(days, start=1)}
    for result in results:
        replace_findings(result, {Code.SYSTEMATIC_CHANGE}, found.get(result.id, ()))
