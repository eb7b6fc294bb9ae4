"""A course's dose goals, and the findings that a scan's dose gives."""

from collections.abc import Iterator
from dataclasses import asdict, replace

from interfraction.db.audit import AuditAction, record
from interfraction.db.columns import now
from interfraction.db.database import Database
from interfraction.db.models import Course, DailyDose, StoredFinding
from interfraction.dose.goals import CODES, NO_DOSE, RECALCULATE, GoalRow, goal_findings, goal_rows
from interfraction.dose.record import DoseRecord
from interfraction.errors import InputError
from interfraction.formats.dicom.plan_dose import NONE_HAS_COME
from interfraction.protocols import Protocol, Role
from interfraction.protocols.goals import TARGET, Goal, parse_goal
from interfraction.qa import findings
from interfraction.qa.findings import Severity

MOST_GOALS = 100


def goals_of(course: Course, protocol: Protocol, fractions: int | None) -> list[Goal]:
    return [parse_goal(line) for line in course.goals] if course.goals else protocol.goals_for(fractions)


def rows_of(dose: DailyDose, protocol: Protocol) -> tuple[DoseRecord, list[GoalRow]] | None:
    plan = dose.result.scan.plan
    if not (dose.record and plan):
        return None
    kept = DoseRecord.from_stored(dose.record)
    rows = goal_rows(kept, goals_of(plan.course, protocol, kept.total), protocol)
    if abs(dose.depth_mm or 0) >= protocol.depth_mm:  # the estimate no longer holds, and so shows no goal as met
        rows = [replace(row, verdict="Recalculate") if row.verdict == "Met" else row for row in rows]
    return kept, rows


def judge_dose(dose: DailyDose, protocol: Protocol) -> None:
    """A finding that is new, or graver than it was, puts a decided scan back on the worklist."""
    result, found = dose.result, list(_findings(dose, protocol))
    old = [row for row in result.findings if row.code in CODES]
    for item in found:
        known = [row.severity for row in old if (row.code, row.organ) == (item.code, item.organ)]
        if item.severity > max([Severity.NOTE, *known]):
            result.scan.reopen()
    kept = [row for row in result.findings if row not in old]
    result.findings = kept + [StoredFinding(**asdict(item) | {"severity": int(item.severity)}) for item in found]


def _findings(dose: DailyDose, protocol: Protocol) -> Iterator[findings.Finding]:
    ask = "Recalculate the dose on the synthetic CT."
    if dose.radiation:
        yield findings.Finding(
            RECALCULATE, Severity.ACTION, f"The dose of this {dose.radiation} plan cannot be estimated. {ask}"
        )
    elif dose.problem and dose.problem != NONE_HAS_COME:
        yield findings.Finding(NO_DOSE, Severity.WARNING, f"There is no dose estimate. {dose.problem}")
    if dose.depth_mm is not None and abs(dose.depth_mm) >= protocol.depth_mm:
        change = f"{abs(dose.depth_mm):.0f} mm {'deeper' if dose.depth_mm > 0 else 'shallower'}"
        yield findings.Finding(
            RECALCULATE, Severity.ACTION, f"The target lies {change} in water along {dose.beam}. {ask}"
        )
    if judged := rows_of(dose, protocol):
        yield from goal_findings(judged[1], judged[0])


def set_goals(
    database: Database, course_id: int, by: str, text: str, protocol: Protocol, seen: list[str] | None
) -> None:
    """With no text, the protocol's goals apply again. `seen` is what the course had when the person began."""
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
        measured = {row.organ for result in results for row in result.changes if row.role not in (Role.BODY, Role.AID)}
        known = {name.casefold() for name in (TARGET, *protocol.organs, *measured)}
        if strays := [name for goal in goals for name in goal.organs if name.casefold() not in known]:
            raise InputError(f"{strays[0]!r} is no organ or target of this course. A PTV does not follow the anatomy.")
        course.goals = [str(goal) for goal in goals] or None
        record(session, by, AuditAction.SET_GOALS, course.patient, "\n".join(course.goals or ["The protocol's"]))
        for dose in (result.dose for result in results if result.dose):
            judge_dose(dose, protocol)
        course.patient.reconcile_at = now()
