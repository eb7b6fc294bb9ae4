"""These functions find the RT Doses that add up to the dose of a whole plan."""

from collections.abc import Container, Iterable, Sequence

import numpy as np

from interfraction.errors import InputError
from interfraction.formats.dicom.rtdose import RtDose
from interfraction.formats.dicom.rtplan import RtPlan
from interfraction.imaging.grid import Volume

NONE_HAS_COME = "No RT Dose has come."


def choose_doses(
    doses: Iterable[RtDose], rtplans: Sequence[RtPlan], others: Container[str], named: Sequence[str], frame_uid: str
) -> list[RtDose]:
    """Return the RT Doses that make up the plan's dose, or refuse with the reason why none do.

    `rtplans` are those on the plan's structure set, `others` the UIDs of the rest, and `named` those the scan names.
    """
    doses = sorted(doses, key=lambda dose: (dose.made_at, dose.uid))
    if not doses:
        raise InputError(NONE_HAS_COME)
    known = {rtplan.uid: rtplan for rtplan in rtplans}
    wanted = [uid for uid in named if uid not in others] or list(known)
    doses = [dose for dose in doses if (dose.plan_uid in wanted if wanted else dose.plan_uid not in others)]
    if not doses:
        raise InputError("The RT Dose is that of another RT Plan.")
    if len(wanted) > 1 or len({dose.plan_uid for dose in doses}) > 1:
        raise InputError("Several RT Plans fit, and the scan names none of them, so its dose is unknown.")
    for keep, complaint in (
        (lambda dose: dose.frame_uid == frame_uid, "lies in another frame of reference than the planning CT"),
        (lambda dose: dose.units == "GY", "is relative; export it in Gy"),
        (lambda dose: dose.dose_type != "ERROR", "is a difference between doses"),
    ):
        if not (doses := list(filter(keep, doses))):
            raise InputError(f"The RT Dose {complaint}.")
    return _whole(doses, known.get(doses[0].plan_uid or ""))


def _whole(doses: list[RtDose], rtplan: RtPlan | None) -> list[RtDose]:
    """Return the latest dose of each part, given the oldest first. FRACTION and BEAM both cover every session."""
    if whole := [dose for dose in doses if dose.summation == "PLAN"]:
        return whole[-1:]
    if not any(dose.summation in ("FRACTION", "BEAM") for dose in doses):
        raise InputError(f"The RT Dose is of summation type {doses[-1].summation or 'none'}; export the plan's dose.")
    if rtplan is None or not rtplan.beams:
        raise InputError("The RT Dose is of beams or a fraction group, and its RT Plan is needed to add them up.")
    chosen = []
    for group, beams in rtplan.beams.items():
        own = [dose for dose in doses if str(dose.group) == group or (dose.group is None and len(rtplan.beams) == 1)]
        if summed := [dose for dose in own if dose.summation == "FRACTION"]:
            chosen.append(summed[-1])
            continue
        parts = {dose.beams: dose for dose in own if dose.summation == "BEAM" and set(dose.beams) & set(beams)}
        covered = [beam for part in parts for beam in part]
        if absent := sorted(set(beams) - set(covered)):
            raise InputError(f"No RT Dose has come for beam {absent[0]} of fraction group {group}.")
        if len(covered) > len(set(covered)):
            raise InputError("Two RT Doses cover the same beam; export the plan's dose.")
        chosen += parts.values()
    if not chosen:
        raise InputError("The RT Plan has no treatment beam that an RT Dose covers.")
    return chosen


def add_doses(volumes: Iterable[Volume]) -> Volume:
    """Add up doses that lie on the same grid, and refuse any that do not."""
    parts = iter(volumes)
    first = next(parts)
    total = first.array.copy()
    for part in parts:
        if part.grid.shape != first.grid.shape or not np.allclose(part.grid.corners_mm, first.grid.corners_mm, 0, 0.05):
            raise InputError("The RT Doses of the plan's beams lie on different grids; export the plan's dose.")
        total += part.array
    return Volume(total, first.grid)
