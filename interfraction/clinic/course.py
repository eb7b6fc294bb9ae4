"""One pure function, `build_course`, says what was delivered in a course, and which scan describes each fraction.

Trends, dose, the worklist and the report all read its value. The order in which objects arrived plays no part.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from enum import StrEnum
from itertools import groupby

import numpy as np

from interfraction.formats.dicom.rtplan import RtPlan
from interfraction.formats.dicom.rtrecord import DeliveredBeam

WHOLE_WITHIN = 0.005  # of a fraction's MU
SAME_VISIT = timedelta(hours=3)
DAILY_FROM = 10  # fractions; a shorter course is not taken to be treated on every weekday


class Basis(StrEnum):
    """The basis of a fact says how it is known."""

    RECORD = "record"
    REFERENCE = "reference"
    ASSUMPTION = "assumption"


@dataclass(frozen=True)
class ScanFacts:
    """This is what is known of a scan apart from the treatment records."""

    scan_id: int
    acquired_at: datetime
    rtplan: str | None = None
    quality: int = 2  # 0 if it has no usable result, and 1 if it is short
    is_treated: bool = True  # unless a person has said that it was only a set-up


@dataclass(frozen=True)
class Delivery:
    """A delivery is all or part of one fraction of one RT Plan."""

    rtplan: str | None  # None if it is not known
    share: float = 1.0  # of the fraction's MU
    is_new: bool = True  # or else it continues a fraction that was interrupted
    fraction: int | None = None  # as the record numbers it
    planned: int | None = None  # fractions in the plan
    is_interrupted: bool = False
    group: int = 1


@dataclass(eq=False)
class Treatment:
    """A treatment is one visit on which the patient was irradiated. Nearly always it is one whole fraction."""

    at: datetime | None  # None for a fraction that only the numbering or the calendar shows
    deliveries: list[Delivery]
    basis: Basis  # REFERENCE if it has no record, but a later record's number shows that it was given
    number: int = 0  # in the course
    total: int | None = None  # the number that the course will end on, as things stood then
    remaining: dict[str | None, int] = field(default_factory=dict)  # whole fractions of each plan that is running
    paused: list[str | None] = field(default_factory=list)  # plans with fractions left that may or may not be running
    scans: list[ScanFacts] = field(default_factory=list)
    couch_mm: tuple[float, ...] | None = None

    @property
    def scan(self) -> ScanFacts | None:
        """Return the scan that describes the treatment: the best, and of those the last before the beam came on."""
        start = self.at if self.at and self.basis is Basis.RECORD else datetime.max

        def rank(scan: ScanFacts) -> tuple[int, bool, timedelta]:
            return scan.quality, scan.acquired_at <= start, -abs(start - scan.acquired_at)

        return max(self.scans, key=rank, default=None)

    @property
    def rtplans(self) -> list[str | None]:
        """Return the plans that were delivered, the one that its scan names first."""
        named = self.scan.rtplan if self.scan else None
        return sorted({item.rtplan for item in self.deliveries}, key=lambda uid: (uid != named, uid or ""))


def build_course(
    rtplans: Mapping[str, RtPlan], beams: Iterable[DeliveredBeam], scans: Iterable[ScanFacts]
) -> list[Treatment]:
    """Return a course's treatments in order: those recorded, those that their numbers show, and those assumed."""
    recorded, unrecorded = recorded_treatments(rtplans, beams), dict[date, list[ScanFacts]]()
    for scan in sorted(scans, key=lambda scan: (scan.acquired_at, scan.scan_id)):
        if treatment := treatment_at(recorded, scan.acquired_at):
            treatment.scans.append(scan)
        elif scan.is_treated:
            unrecorded.setdefault(scan.acquired_at.date(), []).append(scan)
    assumed = [_from_scans(same_day, rtplans) for same_day in unrecorded.values()]
    treatments, count, reached = list[Treatment](), 0, dict[tuple[str | None, int], int]()
    for treatment in recorded:
        earlier = [item for item in assumed if item.at and treatment.at and item.at < treatment.at]
        assumed = assumed[len(earlier) :]
        step = _step(treatment, count, reached)
        # Scan days with no record fill the gap in the numbers. Any more than that were set-ups, the earliest first.
        is_numbered, skipped = any(item.fraction for item in treatment.deliveries), max(step - 1, 0)
        filling = earlier[max(len(earlier) - skipped, 0) :] if is_numbered else earlier
        whole = [Delivery(d.rtplan, planned=d.planned, group=d.group) for d in treatment.deliveries if d.is_new]
        for item in filling if is_numbered else ():
            item.basis, item.deliveries = Basis.REFERENCE, item.deliveries if item.deliveries[0].rtplan else whole
        unseen = [Treatment(None, whole, Basis.REFERENCE) for _ in range(skipped - len(filling))]
        treatments += [*filling, *unseen, treatment]
        count += len(filling) + len(unseen) + bool(step)
    for treatment in assumed:
        treatments += [*(_weekdays_between(treatments[-1], treatment) if treatments else ()), treatment]
    while surplus := _count(treatments):
        treatments.remove(surplus)
    _add_concurrent_plans(treatments)
    return treatments


def recorded_treatments(rtplans: Mapping[str, RtPlan], beams: Iterable[DeliveredBeam]) -> list[Treatment]:
    """Gather recorded beams into visits. A record that was sent twice counts once, whatever its UID."""
    visits = list[list[DeliveredBeam]]()
    for beam in sorted(
        set(beams), key=lambda beam: (beam.at, not beam.is_continuation, beam.fraction or 0, repr(beam))
    ):
        if visits and _joins(beam, visits[-1]):
            visits[-1].append(beam)
        else:
            visits.append([beam])
    treatments, given = list[Treatment](), dict[object, float]()
    for visit in visits:
        deliveries = []
        for (uid, group, fraction), same in groupby(sorted(visit, key=lambda b: repr(_fraction_of(b))), _fraction_of):
            own, rtplan = list(same), rtplans.get(uid or "")
            is_continued = all(beam.is_continuation for beam in own)
            key = uid, group, fraction or (0 if is_continued else visit[0].at)
            is_new = key not in given and not (is_continued and fraction is None)
            before, share = given.get(key, 0.0), _share(own, rtplan.meterset.get(str(group), 0) if rtplan else 0)
            if share is None:  # with no MU to go by, a fraction is whole and its continuation adds nothing
                share = max(1 - before, 0) if is_new or fraction else 0.0
            given[key] = before + (share := 1 - before if abs(before + share - 1) < WHOLE_WITHIN else share)
            planned = (rtplan.fractions.get(str(group)) if rtplan else None) or own[0].planned
            is_interrupted = any(beam.is_interrupted for beam in own)
            deliveries.append(Delivery(uid, share, is_new, fraction, planned, is_interrupted, group))
        missing_mu = [
            (1 - given.get((item.rtplan, item.group, item.fraction), 1)) * _meterset(item, rtplans)
            for item in (*(treatments[-1].deliveries if treatments else ()), *deliveries)
            if item.is_interrupted and item.planned != 1
        ]
        for k, item in enumerate(deliveries):  # a plan of one fraction with the MU that are missing is a completion
            if item.planned == 1 and any(abs(_meterset(item, rtplans) - mu) < mu / 5 for mu in missing_mu):
                deliveries[k] = replace(item, is_new=False)
        couch_mm = visit[0].couch_mm
        treatments.append(Treatment(datetime.fromisoformat(visit[0].at), deliveries, Basis.RECORD, couch_mm=couch_mm))
    return treatments


def treatment_at(recorded: Sequence[Treatment], acquired_at: datetime) -> Treatment | None:
    """Return the recorded treatment that a scan was taken for: the nearest in time on the same day."""
    apart = {item: abs(item.at - acquired_at) for item in recorded if item.at and item.at.date() == acquired_at.date()}
    return min(apart, key=apart.__getitem__, default=None)


def shares_given(treatments: Iterable[Treatment]) -> dict[tuple[str | None, int, int], float]:
    """Return the share of its MU that each numbered fraction has had in all, by plan, group and number."""
    totals = defaultdict[tuple[str | None, int, int], float](float)
    for item in (item for treatment in treatments for item in treatment.deliveries):
        if item.fraction:
            totals[item.rtplan, item.group, item.fraction] += item.share
    return totals


def may_hide_a_fraction(before: Treatment, after: Treatment) -> bool:
    """Say whether a record could be missing unseen: a plan is left unfinished, and the next one numbers afresh."""
    if not (before.at and after.at and after.basis is Basis.RECORD) or set(before.rtplans) & set(after.rtplans):
        return False
    is_unfinished = any(left and uid not in after.remaining for uid, left in before.remaining.items())
    is_renumbered = all(item.is_new and item.fraction != after.number for item in after.deliveries)
    return (
        is_unfinished and is_renumbered and np.busday_count(before.at.date() + timedelta(1), after.at.date()).item() > 0
    )


def _meterset(delivery: Delivery, rtplans: Mapping[str, RtPlan]) -> float:
    rtplan = rtplans.get(delivery.rtplan or "")
    return rtplan.meterset.get(str(delivery.group), 0) if rtplan else 0


def _fraction_of(beam: DeliveredBeam) -> tuple[str | None, int, int | None]:
    return beam.plan_uid, beam.group, beam.fraction


def _joins(beam: DeliveredBeam, visit: Sequence[DeliveredBeam]) -> bool:
    """Plans that are delivered together make one fraction, and so do a continuation and the fraction after it."""
    if beam.at[:10] != visit[0].at[:10]:
        return False
    if _fraction_of(beam) in map(_fraction_of, visit):
        return True
    is_soon = datetime.fromisoformat(beam.at) - datetime.fromisoformat(visit[-1].at) < SAME_VISIT
    return is_soon and all(other.is_continuation for other in visit if other.plan_uid == beam.plan_uid)


def _share(beams: Sequence[DeliveredBeam], planned_mu: float) -> float | None:
    """A linac may send a record for each beam, so the plan's MU are the measure wherever the beams are named."""
    if any(beam.delivered_mu is None for beam in beams):
        return None
    if not (planned_mu and all(beam.beam is not None for beam in beams)):
        if any(beam.is_continuation or not beam.specified_mu for beam in beams):
            return None
        planned_mu = sum(beam.specified_mu or 0 for beam in beams)
    return sum(beam.delivered_mu or 0 for beam in beams) / planned_mu


def _step(treatment: Treatment, count: int, reached: dict[tuple[str | None, int], int]) -> int:
    """Return how far the course has moved on. Records count within their plan or, at some clinics, across plans."""
    steps = [0]
    for item in (item for item in treatment.deliveries if item.is_new):
        last = reached.get((item.rtplan, item.group), 0)
        number = reached[item.rtplan, item.group] = item.fraction or last + 1
        steps.append(min((step for step in (number - last, number - count) if step > 0), default=1))
    return max(steps)


def _from_scans(scans: list[ScanFacts], rtplans: Mapping[str, RtPlan]) -> Treatment:
    treatment = Treatment(scans[-1].acquired_at, [], Basis.ASSUMPTION, scans=scans)
    uid = (treatment.scan.rtplan if treatment.scan else None) or None
    treatment.deliveries = [Delivery(uid, planned=rtplans[uid].fraction_count if uid in rtplans and uid else None)]
    return treatment


def _weekdays_between(before: Treatment, after: Treatment) -> list[Treatment]:
    """With no records, a long course is taken to have been treated on each weekday between two scans."""
    assert before.at and after.at
    whole = [Delivery(item.rtplan, planned=item.planned, group=item.group) for item in before.deliveries if item.is_new]
    days = int(np.busday_count(before.at.date() + timedelta(1), after.at.date()))
    is_daily = any((item.planned or 0) >= DAILY_FROM for item in whole)
    return [Treatment(None, whole, Basis.ASSUMPTION) for _ in range(days * is_daily)]


def _count(treatments: Sequence[Treatment]) -> Treatment | None:
    """Number the treatments, and return an assumed one that its plan has no room for, if there is one.

    Plans with the same number of fractions share them, as a library's do, until all have been given. A plan with
    another number, such as a boost or a replan for the rest of the course, starts a new phase.
    """
    number, by_plan, phase, length = 0, Counter[str | None](), list[Treatment](), None
    remaining: dict[str | None, int] = {}
    for treatment in treatments:
        new = [item for item in treatment.deliveries if item.is_new]
        if new:
            planned, in_use = max(item.planned or 0 for item in new) or length, {u for t in phase for u in t.rtplans}
            is_over = len(phase) >= (length or math.inf) and not in_use & set(treatment.rtplans)
            phase = [*([] if planned != length or is_over else phase), treatment]
            number, length = number + 1, planned
            by_plan.update({item.rtplan for item in new})
            assumed = [item for item in phase if item.basis is Basis.ASSUMPTION]
            if length and len(phase) > length and assumed:
                unscanned, has_records = [item for item in assumed if not item.scans], len(assumed) < len(phase)
                return unscanned[-1] if unscanned else assumed[-1 if has_records else 0]
        if new or not number:
            remaining = {}
            for item in new or treatment.deliveries:
                if item.planned:
                    shared = len(phase) if len(phase) <= item.planned == length else 0
                    remaining[item.rtplan] = max(
                        item.planned - max(shared, by_plan[item.rtplan], item.fraction or 0), 0
                    )
        treatment.number, treatment.remaining = number, dict(remaining)
        treatment.total = number + max(remaining.values()) if remaining else None
    return None


def _add_concurrent_plans(treatments: Sequence[Treatment]) -> None:
    """Give each treatment the fractions that are left of the plans that run beside its own, such as a concurrent boost.

    A plan has ended once a new one starts after its last delivery. Until then it is running if it has shared a day with
    the treatment's plan, and paused if it has not. Plans of equal length that never share a visit are a library.
    """
    places, planned = defaultdict[str | None, list[int]](list), dict[str | None, int | None]()
    for place, treatment in enumerate(treatments):
        for item in (item for item in treatment.deliveries if item.is_new and item.rtplan):
            places[item.rtplan].append(place)
            planned[item.rtplan] = item.planned
    days = {uid: {at.date() for place in own if (at := treatments[place].at)} for uid, own in places.items()}
    left = dict[str | None, int]()
    for place, treatment in enumerate(treatments):
        own = [uid for uid in treatment.remaining if uid in places]
        left |= {uid: treatment.remaining[uid] for uid in own}
        for uid in (uid for uid in left if left[uid] and uid not in own and own and treatment.total):
            if places[uid][-1] < place and any(places[uid][-1] < other[0] <= place for other in places.values()):
                continue
            is_joined = any(set(places[uid]) & set(places[other]) for other in own)
            is_as_long = any(planned[uid] == planned[other] for other in own)
            if is_joined or (not is_as_long and any(days[uid] & days[other] for other in own)):
                treatment.remaining[uid], total = left[uid], treatment.total or 0
                if not is_as_long:
                    treatment.total = max(total, treatment.number + left[uid]) if is_joined else total + left[uid]
            elif not is_as_long:
                treatment.paused.append(uid)
