"""The plan that a scan was taken for is chosen here, for the daily flow and for training cohorts alike."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Generic, TypeVar

from interfraction.errors import InputError, Remedy
from interfraction.formats.dicom.reg import Reg

OLDEST_UNLINKED_PLAN = timedelta(days=180)
AnyPlan = TypeVar("AnyPlan")


@dataclass(frozen=True, eq=False)
class PlanOption(Generic[AnyPlan]):
    """A plan option describes one of a patient's plans by its planning CT and the RT Plans on its structure set."""

    plan: AnyPlan
    series_uid: str
    frame_uid: str
    acquired_at: datetime | None
    rtplan_uids: frozenset[str] = frozenset()


def linked_frames(frame_uid: str, regs: Iterable[Reg]) -> set[str]:
    """Return a scan's frame of reference, and every frame that a REG links it to."""
    return {frame_uid} | {frame.frame_uid for reg in regs if reg.links(frame_uid, frame_uid) for frame in reg.frames}


def choose_plan(
    options: Sequence[PlanOption[AnyPlan]],
    frame_uid: str,
    acquired_at: datetime | None,
    regs: Iterable[Reg],
    named_rtplans: Collection[str] = (),
    current: AnyPlan | None = None,
) -> AnyPlan:
    """Choose by the RT Plan that the scan names, then by frame of reference, then by date; refuse what is ambiguous.

    A scan that has been contoured keeps its `current` plan while that still fits, whatever is exported later.
    """
    linked = linked_frames(frame_uid, regs)
    fitting = (
        [option for option in options if option.rtplan_uids.intersection(named_rtplans)]
        or [option for option in options if option.frame_uid == frame_uid]
        or [option for option in options if option.frame_uid in linked]
        or _by_date(options, acquired_at or datetime.min, len(linked) > 1, bool(named_rtplans))
    )
    # A structure set that an RT Plan uses comes before a draft on the same CT.
    planned_on = {option.series_uid for option in fitting if option.rtplan_uids}
    plans = [option.plan for option in fitting if option.rtplan_uids or option.series_uid not in planned_on]
    if current is not None and current in plans:
        return current
    if len(plans) > 1:
        raise InputError(f"{len(plans)} plans fit this scan.", Remedy.CHOOSE_PLAN)
    return plans[0]


def _by_date(
    options: Sequence[PlanOption[AnyPlan]], acquired_at: datetime, is_matched: bool, names_another: bool
) -> list[PlanOption[AnyPlan]]:
    """With nothing to link them, any recent plan made before the scan may be the one."""
    if is_matched:
        raise InputError("The scan's REG matches it to a planning CT that has not come.", Remedy.SEND_PLAN)
    day, oldest = acquired_at.date(), OLDEST_UNLINKED_PLAN
    found = [o for o in options if not o.acquired_at or timedelta(0) <= day - o.acquired_at.date() <= oldest]
    if not found:
        raise InputError(f"No planning CT from the {oldest.days} days before this scan has come.", Remedy.SEND_PLAN)
    if names_another and all(option.rtplan_uids for option in found):
        raise InputError("The scan names an RT Plan that has not come.", Remedy.SEND_PLAN)
    return found
