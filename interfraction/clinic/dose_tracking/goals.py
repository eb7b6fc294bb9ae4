"""A course's dose goals, and the findings that a scan's dose gives."""

from collections.abc import Iterator
from dataclasses import replace

from interfraction.clinic.findings import replace_findings
from interfraction.db.audit import AuditAction, record
from interfraction.db.columns import now
from interfraction.db.database import Database
from interfraction.db.models import Course, DailyDose
from interfraction.dose.goals import GoalRow, GoalState, goal_findings, goal_rows
from interfraction.dose.record import DoseRecord
from interfraction.errors import InputError
from interfraction.formats.dicom.plan_dose import NONE_HAS_COME
from interfraction.protocols import Protocol
from interfraction.protocols.goals import TARGET, Goal, parse_goal
from interfraction.qa.findings import Code, Finding, Message, Severity

MOST_GOALS = 100


def goals_of(course: Course, protocol: Protocol, fractions: int | None) -> list[Goal]:
    """Return a course's own goals, or else its protocol's for that number of fractions."""
    return [parse_goal(line) for line in course.goals] if course.goals else protocol.goals_for(fractions)


def rows_of(dose: DailyDose, protocol: Protocol) -> tuple[DoseRecord, list[GoalRow]] | None:
    """Return a day's dose record with each goal judged on it, if the day has a dose."""
    plan = dose.result.scan.plan
    if not (dose.record and plan):
        return None
    kept = DoseRecord.from_stored(dose.record)
    rows = goal_rows(kept, goals_of(plan.course, protocol, kept.total), protocol)
    if abs(dose.depth_mm or 0) >= protocol.depth_mm:  # the estimate no longer holds, and so shows no goal as met
        rows = [replace(row, state=GoalState.RECALCULATE) if row.state is GoalState.MET else row for row in rows]
    return kept, rows


def judge_dose(dose: DailyDose, protocol: Protocol) -> None:
    """Give a result its dose findings. One that is new, or graver than it was, reopens a decided scan."""
    result, found = dose.result, list(_findings(dose, protocol))
    for item in found:
        known = [row.severity for row in result.findings if (row.code, row.organ) == (item.code, item.organ)]
        if item.severity > max([Severity.NOTE, *known]):
            result.scan.reopen()
    replace_findings(result, {Code.DOSE_GOAL, Code.RECALCULATE, Code.NO_DOSE}, found)


def _findings(dose: DailyDose, protocol: Protocol) -> Iterator[Finding]:
    if dose.radiation:
        yield Message.NOT_PHOTONS(radiation=dose.radiation)
    elif dose.problem and dose.problem != NONE_HAS_COME:
        yield Message.NO_DOSE(cause=dose.problem)
    if dose.depth_mm is not None and abs(dose.depth_mm) >= protocol.depth_mm:
        way = "deeper" if dose.depth_mm > 0 else "shallower"
        yield Message.DEPTH_CHANGED(mm=abs(dose.depth_mm), way=way, beam=dose.beam)
    if judged := rows_of(dose, protocol):
        yield from goal_findings(judged[1])


def set_goals(
    database: Database, course_id: int, by: str, text: str, protocol: Protocol, seen: list[str] | None
) -> None:
    """Set a course's goals, or with no text its protocol's. `seen` is what it had when the person began."""
    try:
        goals = [parse_goal(line) for line in text.splitlines()[: MOST_GOALS + 1] if line.strip()]
    except ValueError as error:
        raise InputError(f"{error}.") from error
    if len(text.splitlines()) > MOST_GOALS:
        raise InputError(f"A course has at most {MOST_GOALS} goals.")
    with database.write() as session:
        if (course := session.get(Course, course_id)) is None or course.goals != seen:
            raise InputError("The goals have changed since you opened them, so nothing was saved.")
        results = [scan.result for fraction in course.fractions for scan in fraction.scans if scan.result]
        measured = {row.organ for result in results for row in result.measured}
        known = {name.casefold() for name in (TARGET, *protocol.organs, *measured)}
        if strays := [name for goal in goals for name in goal.organs if name.casefold() not in known]:
            raise InputError(f"{strays[0]!r} is no organ or target of this course. A PTV does not follow the anatomy.")
        course.goals = [str(goal) for goal in goals] or None
        record(session, by, AuditAction.SET_GOALS, course.patient, "\n".join(course.goals or ["The protocol's"]))
        for dose in (result.dose for result in results if result.dose):
            judge_dose(dose, protocol)
        course.patient.reconcile_at = now()
