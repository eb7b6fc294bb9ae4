"""A scan's dose against its course's goals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from interfraction.dose.dvh import Dvh
from interfraction.dose.record import HOT_CC, DoseRecord, OrganDose
from interfraction.protocols import Protocol
from interfraction.protocols.goals import Goal, Metric, parse_goal
from interfraction.qa.findings import Finding, Severity

GOAL, RECALCULATE, NO_DOSE = CODES = "dose_goal", "recalculate", "no_dose"
NEAR_MAXIMUM = parse_goal("Any: D0.03cc <= 1 Gy").metric
WORSE_THAN_PLAN = 1.02  # where the plan itself misses a goal


@dataclass(frozen=True)
class GoalRow:
    organ: str
    metric: Metric
    goal: Goal | None
    planned: float
    today: float | None
    accumulated: float | None
    projected: float | None
    summed: float | None
    severity: Severity | None = None
    verdict: str = "Met"
    message: str = ""


def read(metric: Metric, dvh: Dvh) -> float:
    if metric.kind == "mean":
        return dvh.mean_gy
    if metric.kind == "V":
        return dvh.percent_at(metric.at) * (1 if metric.unit == "%" else dvh.volume_cc / 100)
    return dvh.dose_to(metric.at) if metric.kind == "%" else dvh.dose_to_cc(metric.at)


def goal_rows(record: DoseRecord, goals: Sequence[Goal], protocol: Protocol) -> list[GoalRow]:
    rows = []
    for name, organ in sorted(record.organs.items(), key=lambda pair: not pair[1].is_target):
        is_gut = name in protocol.organs and protocol.organs[name].is_gut
        own = [goal for goal in goals if goal.applies_to(name, organ.is_target)]
        rows += [_judged(name, organ, goal, record, is_gut) for goal in own]
        if is_gut and not any(goal.metric.kind == "cc" for goal in own):
            message = "" if own else f"{name} has no dose limit for this course; set one on the patient's page."
            values = _values(organ, NEAR_MAXIMUM, is_gut)
            rows.append(
                GoalRow(name, NEAR_MAXIMUM, None, *values, None if own else Severity.WARNING, "No limit", message)
            )
    return rows


def goal_findings(rows: Sequence[GoalRow], record: DoseRecord) -> Iterator[Finding]:
    for row in rows:
        if row.severity and row.goal:
            yield Finding(GOAL, row.severity, f"{row.message} ({record.caveat}).", row.organ)
    if unlimited := [row.organ for row in rows if row.severity and not row.goal]:
        yield Finding(
            GOAL, Severity.WARNING, f"No dose limit is set for {', '.join(unlimited)}; edit the course's goals."
        )


def _values(
    organ: OrganDose, metric: Metric, is_gut: bool
) -> tuple[float, float | None, float | None, float | None, float | None]:
    """The visible part of a cut organ gives a lower bound for its hottest volumes, and says nothing of its whole."""
    today = organ.today if metric.is_absolute or not organ.truncated else None
    day, so_far, end = (read(metric, dvh) if dvh else None for dvh in (today, organ.accumulated, organ.projected))
    is_summed = is_gut and metric.kind == "cc" and metric.at <= HOT_CC[-1]
    summed = float(np.interp(metric.at, HOT_CC, organ.summed_gy)) if is_summed and organ.summed_gy else None
    return read(metric, organ.planned), day, so_far, end, summed


def _judged(name: str, organ: OrganDose, goal: Goal, record: DoseRecord, is_gut: bool) -> GoalRow:
    metric = goal.metric
    planned, today, _, projected, summed = values = _values(organ, metric, is_gut)

    def row(severity: Severity | None, verdict: str, words: str = "") -> GoalRow:
        return GoalRow(name, metric, goal, *values, severity, verdict, f"{name} {metric.name} {words}")

    if organ.planned.outside_cc > 0.01 * organ.planned.volume_cc and (organ.is_target or goal.relation != "<="):
        return row(Severity.WARNING, "Unknown", "is unknown, since the dose grid does not cover it")
    if goal.relation == "within":
        as_planned = planned
        if organ.expected and record.total:
            as_planned = read(metric, organ.expected) + planned * (1 - record.delivered / record.total)
        pairs = ("today", today, planned), ("by the end of the course", projected, as_planned)
        losses = [(100 * (1 - value / plan), when) for when, value, plan in pairs if value is not None and plan > 0]
        loss, when = max(losses, default=(0, ""))
        if loss >= goal.limits[0]:
            severity = Severity.ACTION if loss >= goal.limits[1] else Severity.WARNING
            return row(severity, f"Down {loss:.1f}%", f"is {loss:.1f}% below plan {when}")
    else:
        sign, (limit,) = 1 if goal.relation == "<=" else -1, goal.limits
        seen = {"today": today, "by the end of the course": projected, "as the sum of daily values": summed}
        missed = {when: value for when, value in seen.items() if value is not None and sign * value > sign * limit}
        if missed:
            when, value = max(missed.items(), key=lambda pair: sign * pair[1])
            words = f"is {value:.1f} {metric.unit} {when}, against a goal of {limit:g} and a plan of {planned:.1f}"
            if is_gut:
                return row(Severity.ACTION, "Over the limit", words)
            if sign * planned > sign * limit and sign * value <= sign * planned * WORSE_THAN_PLAN**sign:
                return row(None, "Missed, as planned")
            if list(missed) == ["today"] and projected is not None:
                return row(Severity.NOTE, "Missed today", words)
            return row(Severity.WARNING, "Missed", words)
    if today is None:
        why = "is unknown today, since the structure is cut by the field of view or has no contour"
        return row(Severity.WARNING if organ.is_target or is_gut else None, "Unknown today", why)
    return row(None, "Met")
