"""A course day by day, and the changes in it that last."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from interfraction.protocols import Protocol
from interfraction.qa.findings import Finding, Severity

LASTING = "lasting"


@dataclass(frozen=True)
class OrganDay:
    role: str
    volume_cc: float | None  # of the approved contour, where there is one
    planned_volume_cc: float
    truncated: bool
    shift_mm: float | None
    dice_to_plan: float | None


@dataclass(frozen=True)
class Day:
    """A day's last scan."""

    scan_id: int
    result_id: int
    scan_day: int
    acquired_at: datetime
    plan_id: int
    engine: str
    outline_mm: float | None
    organs: dict[str, OrganDay] = field(default_factory=dict)


def systematic_changes(days: Sequence[Day], protocol: Protocol) -> list[Finding]:
    """As of the last of some days. A replan starts the count again."""
    least, window = protocol.lasting_days
    recent = [day for day in days[-window:] if day.plan_id == days[-1].plan_id]
    past = [what for day in recent for what in _past_action_levels(day, protocol)]
    return [
        Finding(LASTING, Severity.ACTION, f"{words} on {count} of the last {len(recent)} scan days.", organ)
        for organ, words in dict.fromkeys(past)
        if (count := past.count((organ, words))) >= least
    ]


def _past_action_levels(day: Day, protocol: Protocol) -> Iterator[tuple[str | None, str]]:
    if day.outline_mm is not None and abs(day.outline_mm) >= protocol.outline_mm:
        yield None, f"The body outline was {protocol.outline_mm:g} mm or more off the plan's"
    for name, organ in day.organs.items():
        if organ.volume_cc is None or not organ.planned_volume_cc:
            continue
        levels, percent = protocol.levels_of(name, organ.role), 100 * (organ.volume_cc / organ.planned_volume_cc - 1)
        for value, limits, words in (
            (percent, levels.volume_gain_percent, "% or more above plan"),
            (None if organ.truncated else -percent, levels.volume_loss_percent, "% or more below plan"),
            (organ.shift_mm, levels.shift_mm, " mm or more from its planned place"),
        ):
            if limits and value is not None and value >= limits[1]:
                yield name, f"{name} was {limits[1]:g}{words}"
