"""A scan's dose against its course's goals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np

from interfraction.dose.dvh import Dvh
from interfraction.dose.record import HOT_CC, DoseRecord, OrganDose
from interfraction.protocols import Protocol
from interfraction.protocols.goals import TARGET, Goal, Metric, parse_goal
from interfraction.qa.findings import Finding, Message, Severity

NEAR_MAXIMUM = parse_goal("Any: D0.03cc <= 1 Gy").metric
MOST_OUTSIDE = 0.25  # of an organ that may lie outside the dose grid, where it counts as 0 Gy
WORSE_THAN_PLAN = 1.02  # where the plan itself misses a goal


class GoalState(StrEnum):
    """A goal is in one of these states, worded as a table shows them."""

    MET = "Met"
    DOWN = "Down {:.1f}%"
    MISSED = "Missed"
    MISSED_TODAY = "Missed today"
    MISSED_AS_PLANNED = "Missed, as planned"
    OVER_THE_LIMIT = "Over the limit"
    UNKNOWN = "Unknown"
    UNKNOWN_TODAY = "Unknown today"
    NO_LIMIT = "No limit"
    RECALCULATE = "Recalculate"
    NOT_CHECKED = "Not checked"


@dataclass(frozen=True)
class GoalRow:
    """This is one goal on one structure, with the metric's values and what they come to."""

    organ: str
    metric: Metric
    goal: Goal | None
    planned: float | None
    today: float | None
    accumulated: float | None
    projected: float | None
    summed: float | None
    state: GoalState
    finding: Finding | None = None
    loss_percent: float | None = None
    prescribed_gy: float | None = None  # if the goal is relative to it


def value_of(metric: Metric, dvh: Dvh) -> float:
    """Read a metric off a DVH."""
    if metric.kind == "mean":
        return dvh.mean_gy
    if metric.kind == "V":
        return dvh.percent_at(metric.at) * (1 if metric.unit == "%" else dvh.volume_cc / 100)
    if metric.is_hottest:
        return dvh.dose_to_cc(metric.at)
    return dvh.dose_to(100 if metric.kind == "min" else metric.at)


def goal_rows(record: DoseRecord, goals: Sequence[Goal], protocol: Protocol) -> list[GoalRow]:
    """Judge each goal on each structure that it applies to, targets first."""
    rows = []
    for name, organ in sorted(record.organs.items(), key=lambda pair: not pair[1].is_target):
        is_gut = name in protocol.organs and protocol.organs[name].is_gut
        own = [goal for goal in goals if goal.applies_to(name, organ.is_target)]
        rows += [_judged(name, organ, goal, record, is_gut) for goal in own]
        if is_gut and not any(goal.metric.is_hottest for goal in own):
            values, unset = _values(organ, NEAR_MAXIMUM, is_gut), None if own else Message.GOAL_UNSET(organs=name)
            rows.append(GoalRow(name, NEAR_MAXIMUM, None, *values, GoalState.NO_LIMIT, unset))
    return rows


def unjudged_rows(record: DoseRecord, goals: Sequence[Goal], each_named: bool) -> Iterator[GoalRow]:
    """Yield a row for each goal whose structure the plan lacks. A protocol's goal lists organs of which any will do."""
    present = {TARGET, *(name.casefold() for name in record.organs)}
    for goal in goals:
        absent = [name for name in goal.organs if name.casefold() not in present]
        for name in absent if each_named else absent[: len(absent) == len(goal.organs)]:
            yield _unchecked(name, goal, "the plan has no such structure")


def withheld(row: GoalRow, state: GoalState, cause: str | None = None) -> GoalRow:
    """Return a row that no longer says that its goal is met, because the dose behind it cannot be relied on."""
    gap = Message.GOAL_UNCHECKED(row.organ, metric=row.metric.name, cause=cause) if cause else None
    return replace(row, state=state, finding=gap) if row.state is GoalState.MET else row


def goal_findings(rows: Sequence[GoalRow]) -> Iterator[Finding]:
    """Yield the finding of each goal that has one, and one finding for all the gut organs that have no limit."""
    yield from (row.finding for row in rows if row.finding and row.goal)
    if unlimited := [row.organ for row in rows if row.finding and not row.goal]:
        yield Message.GOAL_UNSET(organs=", ".join(unlimited))


def _unchecked(name: str, goal: Goal, cause: str) -> GoalRow:
    gap = Message.GOAL_UNCHECKED(name, metric=goal.metric.name, cause=cause)
    return GoalRow(name, goal.metric, goal, None, None, None, None, None, GoalState.NOT_CHECKED, gap)


def _values(
    organ: OrganDose, metric: Metric, is_gut: bool, per_gy: float = 1
) -> tuple[float, float | None, float | None, float | None, float | None]:
    """The visible part of a cut organ gives a lower bound for its hottest volumes, and says nothing of its whole."""
    today = organ.today if metric.is_absolute or not organ.truncated else None
    dvhs = today, organ.accumulated, organ.projected
    day, so_far, end = (value_of(metric, dvh.times(per_gy)) if dvh else None for dvh in dvhs)
    is_summed = is_gut and metric.is_hottest and metric.at <= HOT_CC[-1]
    summed = per_gy * float(np.interp(metric.at, HOT_CC, organ.summed_gy)) if is_summed and organ.summed_gy else None
    return value_of(metric, organ.planned.times(per_gy)), day, so_far, end, summed


def _judged(name: str, organ: OrganDose, goal: Goal, record: DoseRecord, is_gut: bool) -> GoalRow:
    metric = goal.metric
    prescribed_gy = record.prescribed_gy if metric.is_relative else None
    if metric.is_relative and not prescribed_gy:
        return _unchecked(name, goal, record.unprescribed)
    per_gy = 100 / prescribed_gy if prescribed_gy else 1  # the goal's units of dose
    planned, today, _, projected, summed = values = _values(organ, metric, is_gut, per_gy)

    def row(
        state: GoalState, message: Message | None = None, severity: Severity | None = None, **words: Any
    ) -> GoalRow:
        finding = message(name, severity, metric=metric.name, caveat=record.caveat, **words) if message else None
        return GoalRow(name, metric, goal, *values, state, finding, words.get("loss"), prescribed_gy)

    is_cut = organ.planned.outside_cc > 0.01 * organ.planned.volume_cc and (organ.is_target or not goal.is_upper_limit)
    # One point beyond the dose grid, which counts as 0 Gy, would be the minimum.
    if is_cut or (metric.kind == "min" and any(dvh and dvh.outside_cc for dvh in (organ.planned, organ.today))):
        return row(GoalState.UNKNOWN, Message.GOAL_OUTSIDE_GRID)
    if goal.relation == "within":
        if not planned > 0:
            return row(GoalState.NOT_CHECKED, Message.GOAL_UNCHECKED, cause="the plan gives it no dose")
        pairs = ("today", today), ("by the end of the course", projected)
        losses = [(100 * (1 - value / planned), when) for when, value in pairs if value is not None]
        loss, when = max(losses, default=(0, ""))
        if loss >= goal.limits[0]:
            severity = Severity.ACTION if loss >= goal.limits[1] else Severity.WARNING
            return row(GoalState.DOWN, Message.GOAL_LOSS, severity, loss=loss, when=when)
    else:
        sign, (limit,) = 1 if goal.is_upper_limit else -1, goal.limits
        seen = {"today": today, "by the end of the course": projected, "as the sum of daily values": summed}
        missed = {when: value for when, value in seen.items() if value is not None and goal.is_missed_by(value)}
        if missed:
            when, value = max(missed.items(), key=lambda pair: sign * pair[1])
            unit = "% of the prescription" if prescribed_gy and metric.kind != "V" else metric.unit
            words = {"value": value, "unit": unit, "when": when, "limit": limit, "planned": planned}
            if is_gut:
                return row(GoalState.OVER_THE_LIMIT, Message.GOAL_MISSED, Severity.ACTION, **words)
            if goal.is_missed_by(planned) and sign * value <= sign * planned * WORSE_THAN_PLAN**sign:
                return row(GoalState.MISSED_AS_PLANNED)
            if list(missed) == ["today"] and projected is not None:
                return row(GoalState.MISSED_TODAY, Message.GOAL_MISSED, Severity.NOTE, **words)
            return row(GoalState.MISSED, Message.GOAL_MISSED, Severity.WARNING, **words)
    if today is None and (organ.is_target or is_gut):
        return row(GoalState.UNKNOWN_TODAY, Message.GOAL_UNKNOWN_TODAY)
    if today is None:
        cause = "the structure is cut by the field of view or has no contour"
        return row(GoalState.UNKNOWN_TODAY, Message.GOAL_UNCHECKED, cause=cause)
    level_gy = (metric.at if metric.kind == "V" else 0 if metric.kind == "mean" else goal.limits[0]) / per_gy
    is_rim_cold = (
        organ.rim_gy is not None and organ.rim_gy < level_gy / 2
    )  # so what lies beyond cannot reach that level
    if organ.planned.outside_cc > MOST_OUTSIDE * organ.planned.volume_cc and not is_rim_cold:
        return row(GoalState.NOT_CHECKED, Message.GOAL_UNCHECKED, cause="much of it lies outside the dose grid")
    return row(GoalState.MET)
