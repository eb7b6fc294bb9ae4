"""One pure function, `assess`, makes every check of a scan, and says which it could not make and why."""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from interfraction.clinic.course import WHOLE_WITHIN, Basis, Treatment, may_hide_a_fraction, shares_given
from interfraction.db.models import StoredFinding
from interfraction.dose.goals import GoalRow, GoalState, goal_findings, goal_rows, unjudged_rows, withheld
from interfraction.dose.record import DoseRecord
from interfraction.protocols import Protocol
from interfraction.protocols.goals import TARGET, Goal
from interfraction.qa.action_levels import Measured, check_levels, check_outline
from interfraction.qa.findings import Code, Finding, Message, Severity
from interfraction.qa.trends import Day, systematic_changes
from interfraction.qa.verdict import anatomy_gaps

SYNTHETIC_CT_CODES = Code.SCT_INVENTED, Code.SCT_MOVED, Code.SCT_HU, Code.SCT_TRUNCATED
# A run makes these too, for `contour`. In the daily flow they are worked out afresh, as the rest are.
REASSESSED_CODES = (
    *(Code.VOLUME_GAIN, Code.VOLUME_LOSS, Code.SHIFT, Code.OUTLINE, Code.TRUNCATED, Code.NOT_CONTOURED),
    *(Code.ORGAN_UNMATCHED, Code.SYSTEMATIC_CHANGE, Code.DOSE_GOAL, Code.RECALCULATE, Code.NO_DOSE),
)


@dataclass(frozen=True)
class ContourFacts:
    """These are a scan's contours in force, and what its run found in the images."""

    observed: Sequence[Finding]
    measured: Sequence[Measured]
    outline_mm: float | None
    approved: Container[str]  # organs that a person has vouched for
    rejected: Collection[str]
    days: Sequence[Day]  # the course's trend up to this scan, if it is part of it
    to_recall: Sequence[str]  # destinations


@dataclass(frozen=True)
class CourseFacts:
    """This is what the course says about one scan."""

    treatments: Sequence[Treatment]
    scan_id: int
    dosed_plans: Container[str | None]  # the RT Plans whose planned dose is known
    failed_scans: Container[int]  # whose dose could not be accumulated
    unused_plans: Sequence[str]  # their labels
    is_plan_assumed: bool
    about_match: Sequence[Finding]
    labels: Mapping[str, str]  # of the RT Plans, by UID
    has_stray_records: bool  # from the course's start up to this scan, of an RT Plan that has not come


@dataclass(frozen=True)
class DoseFacts:
    """This is a scan's dose as it was last calculated, with its course's goals."""

    is_pending: bool = False
    problem: str | None = None
    is_absent: bool = False  # no RT Dose has come, which is a gap and no fault
    radiation: str | None = None
    depth_mm: float | None = None
    beam: str | None = None
    record: DoseRecord | None = None
    own_goals: Sequence[Goal] = ()  # in place of the protocol's


def assess(
    protocol: Protocol,
    course: CourseFacts,
    contours: ContourFacts,
    dose: DoseFacts,
    accepted: Mapping[str, Sequence[str]],
) -> list[Finding]:
    """Return a scan's findings and gaps, worst first. A gap that a person has accepted for the course is a note.

    `accepted` has, under each gap's key, who accepted it, on which day, and the messages that they saw.
    """
    found = [*_of_contours(contours, protocol), *_of_course(course), *_of_dose(dose, protocol, contours.observed)]
    for place, gap in enumerate(found):
        if not gap.severity and gap.message in (decision := accepted.get(gap_key(gap), ()))[2:]:
            note = Message.ACCEPTED(gap.organ, gap=gap.message, by=decision[0], day=decision[1])
            found[place] = replace(note, code=gap.code)
    return sorted(dict.fromkeys(found), key=lambda finding: -finding.severity)


def gap_key(gap: Finding | StoredFinding) -> str:
    """Return the name under which a gap is accepted."""
    return f"{gap.code}:{gap.organ}" if gap.organ else gap.code


def judged_goals(dose: DoseFacts, protocol: Protocol, observed: Iterable[Finding]) -> list[GoalRow]:
    """Judge each goal on a scan's dose. None reads as met while the dose or the synthetic CT is in doubt."""
    if dose.record is None:
        return []
    goals = dose.own_goals or protocol.goals_for(dose.record.total)
    rows = [*goal_rows(dose.record, goals, protocol), *unjudged_rows(dose.record, goals, bool(dose.own_goals))]
    if abs(dose.depth_mm or 0) >= protocol.depth_mm or any(finding.code is Code.LUNG_DENSITY for finding in observed):
        return [withheld(row, GoalState.RECALCULATE) for row in rows]
    if any(finding.code in SYNTHETIC_CT_CODES for finding in observed):
        return [withheld(row, GoalState.NOT_CHECKED, "the synthetic CT failed its own check") for row in rows]
    if not dose.record.reference_gy > 0:
        return [withheld(row, GoalState.NOT_CHECKED, "the RT Dose gives the target no dose") for row in rows]
    return rows


def _of_contours(contours: ContourFacts, protocol: Protocol) -> Iterator[Finding]:
    for finding in contours.observed:
        if not (finding.code is Code.DOUBTFUL_CONTOUR and finding.organ and finding.organ in contours.approved):
            yield finding
    for item in contours.measured:
        if item.name in contours.rejected:
            yield Message.ORGAN_REJECTED(item.name)
        else:
            yield from check_levels(item, protocol.levels_of(item.name, item.role))
    yield from check_outline(contours.outline_mm, protocol)
    yield from anatomy_gaps(contours.measured, contours.outline_mm, protocol)
    yield from systematic_changes(contours.days, protocol) if contours.days else ()
    if contours.to_recall:
        yield Message.RECALL(places=", ".join(contours.to_recall))


def _of_course(course: CourseFacts) -> Iterator[Finding]:
    places = [k for k, item in enumerate(course.treatments) if any(s.scan_id == course.scan_id for s in item.scans)]
    yield from course.about_match
    if course.is_plan_assumed:
        yield Message.PLAN_ASSUMED()
    if course.has_stray_records:
        yield Message.PLAN_ABSENT()
    if not places:
        return
    *before, own = course.treatments[: places[0] + 1]
    if any(item.basis is Basis.ASSUMPTION for item in before):
        yield Message.FRACTIONS_ASSUMED()
    if unmeasured := [t for t in before if t.scan and (not t.scan.quality or t.scan.scan_id in course.failed_scans)]:
        yield Message.FRACTION_UNMEASURED(numbers=_numbers(unmeasured))
    unknown = [item for item in (*before, own) if any(uid not in course.dosed_plans for uid in item.rtplans)]
    if unknown and any(uid in course.dosed_plans for uid in own.rtplans):
        yield Message.PLAN_UNKNOWN(numbers=_numbers(unknown))
    for label in course.unused_plans:
        yield Message.PLAN_UNUSED(label=label)
    for uid in own.paused:
        yield Message.PLAN_PAUSED(label=course.labels.get(uid or "", uid))
    for earlier, later in pairwise([*before, own]):
        if may_hide_a_fraction(earlier, later):
            yield Message.RECORD_MAY_BE_MISSING(number=earlier.number)
    # A fraction's MU are judged on its own scan and on each later one, since it may have had none.
    shares = shares_given(course.treatments)
    parts = [(t, d, (d.rtplan, d.group, d.fraction or 0)) for t in (*before, own) for d in t.deliveries if d.is_new]
    for treatment, item, key in parts:
        if abs((share := shares.get(key, item.share)) - 1) > WHOLE_WITHIN:
            message = Message.PARTIAL_FRACTION if item.is_interrupted or share > 1 else Message.RECORDS_INCOMPLETE
            is_news = treatment is own or not any(t.scan for t in before[before.index(treatment) :])
            yield message(
                None, None if is_news or not message.severity else Severity.NOTE, number=treatment.number, share=share
            )


def _numbers(treatments: Iterable[Treatment]) -> str:
    return ", ".join(map(str, dict.fromkeys(item.number for item in treatments)))


def _of_dose(dose: DoseFacts, protocol: Protocol, observed: Iterable[Finding]) -> Iterator[Finding]:
    if dose.is_pending:
        yield Message.DOSE_PENDING()
    if dose.radiation:
        yield Message.NOT_PHOTONS(radiation=dose.radiation)
    elif dose.problem and not dose.is_absent:
        yield Message.NO_DOSE(cause=dose.problem)
    if dose.problem:
        yield Message.DOSE_UNCHECKED(cause=dose.problem)
    if dose.depth_mm is not None and abs(dose.depth_mm) >= protocol.depth_mm:
        way = "more" if dose.depth_mm > 0 else "less"
        yield Message.DEPTH_CHANGED(mm=abs(dose.depth_mm), way=way, beam=dose.beam)
    if (record := dose.record) is None:
        return
    yield from goal_findings(judged_goals(dose, protocol, observed))
    if record.remark:
        yield Message.DOSE_INCOMPLETE(cause=record.remark)
    if not any(organ.is_target for organ in record.organs.values()):
        yield Message.NO_TARGET()
    is_for_organs = [name.casefold() != TARGET for goal in protocol.goals_for(record.total) for name in goal.organs]
    if not dose.own_goals and not any(is_for_organs) and any(counts for counts, _ in protocol.goals):
        yield Message.NO_ORGAN_GOALS(
            course=f"{record.total} fractions" if record.total else "a course of unknown length"
        )
