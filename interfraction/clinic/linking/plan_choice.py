"""Which plan a scan was taken for. What is ambiguous is refused, never guessed."""

from collections.abc import Sequence
from datetime import timedelta

from interfraction.clinic.linking.evidence import Evidence
from interfraction.clinic.linking.plans import exported_as, planned_at, rtplans_on
from interfraction.db import Session, catalogue
from interfraction.db.models import Plan, Scan, Series
from interfraction.errors import InputError

OLDEST_UNLINKED_PLAN = timedelta(days=180)
ASK = "Send it, or choose a plan with `interfraction resolve`."


def choose_plan(session: Session, scan: Scan, plans: Sequence[Plan], evidence: Evidence) -> Plan:
    series = scan.series
    if scan.plan_is_chosen and scan.plan in plans:
        return plans[plans.index(scan.plan)]
    linked = {series.frame_uid} | {
        frame.frame_uid
        for reg in evidence.regs
        if reg.links(series.frame_uid, series.frame_uid)
        for frame in reg.frames
    }
    by_frame = [plan for plan in plans if plan.series.frame_uid == series.frame_uid]
    by_frame = by_frame or [plan for plan in plans if plan.series.frame_uid in linked]
    if not by_frame and catalogue.planning_frame_is_anothers(session, series.patient, linked):
        raise InputError(
            "The scan is matched to the planning CT of another patient: the patient ID differs. "
            "Correct it at the source."
        )
    if not plans:
        raise InputError("No plan has come for this patient ID. Send the planning CT and its structure set.")
    candidates = _named(series, plans, evidence) or by_frame or _by_date(series, plans, evidence, len(linked) > 1)
    # A structure set that an RT Plan uses comes before a draft on the same CT.
    in_use = [plan for plan in candidates if rtplans_on(plan.structure_set, evidence)]
    candidates = [p for p in candidates if p in in_use or all(other.series is not p.series for other in in_use)]
    if len(candidates) == 1:
        return candidates[0]
    # A later export is no reason to unsettle a finished day.
    if scan.results and scan.plan in candidates:
        return candidates[candidates.index(scan.plan)]
    raise InputError(f"{len(candidates)} plans fit this scan. Choose one with `interfraction resolve`.")


def _named(series: Series, plans: Sequence[Plan], evidence: Evidence) -> list[Plan]:
    """The plans whose structure set is that of the RT Plan that the scan names."""
    wanted = {evidence.rtplans[uid].structure_set_uid for uid in series.plan_uids if uid in evidence.rtplans} - {None}
    found = [plan for plan in plans if wanted & exported_as(plan.structure_set, evidence)]
    if wanted and not found:
        raise InputError(f"The structure set of the RT Plan that the scan names has not come with its CT. {ASK}")
    return found


def _by_date(series: Series, plans: Sequence[Plan], evidence: Evidence, is_matched: bool) -> list[Plan]:
    """With nothing to link them, any recent plan made before the scan may be the one."""
    if is_matched:
        raise InputError(f"The scan's REG matches it to a planning CT that has not come. {ASK}")
    day = planned_at(series).date()
    found = [
        plan
        for plan in plans
        if not plan.series.acquired_at or timedelta(0) <= day - plan.series.acquired_at.date() <= OLDEST_UNLINKED_PLAN
    ]
    if not found:
        raise InputError(f"No planning CT from the {OLDEST_UNLINKED_PLAN.days} days before this scan has come. {ASK}")
    names_another = series.plan_uids and not set(series.plan_uids) & set(evidence.rtplans)
    if names_another and all(rtplans_on(plan.structure_set, evidence) for plan in found):
        raise InputError(f"The scan names an RT Plan that has not come. {ASK}")
    return found
