"""Random courses, and a model of what each must come to that shares no code with the product."""

import random
from dataclasses import dataclass, field

import numpy as np

from tests.kit import objects
from tests.kit.courses import Patient, ball

SHIFTS_MM = 0, 0, 2, -3, 6, -7, 9, 10  # to the left; the levels are 5 and 8
LOSS_LEVELS, NEAR_A_LEVEL = (3, 5), 0.4  # percent


@dataclass
class Visit:
    """One time that the beam came on."""

    day: int
    time: str
    plan: object
    number: int  # in the course
    left: int  # whole fractions of the phase after this one
    share: float = 1.0
    is_new: bool = True
    is_finished: bool = True  # its fraction got all its MU in the end
    shift_mm: float | None = None  # of the contours in force; None with no scan
    series_uid: str = ""


@dataclass
class Story:
    visits: list = field(default_factory=list)
    batches: list = field(default_factory=list)  # objects that travel together, and whether they are reviewed
    has_unused_plan: bool = False


def invent(patient, chance):
    """Draw one plan, a replan, a boost or a library, with scans missed, fractions cut and contours corrected."""
    kind, length = chance.choice(["plain", "replan", "boost", "library"]), chance.randint(3, 5)

    def prescribe(fractions, gy):
        return patient.prescribe(fractions, gy, (chance.uniform(-0.002, 0.002), 0, 0), size=chance.choice([1.5, 2]))

    first = prescribe(length, 2.0 * length)
    plans, order = [first], [(first, length - k) for k in range(1, length + 1)]
    if kind == "library":
        plans += [prescribe(length, 2.0 * length) for _ in range(2)]
        order = [(chance.choice(plans), left) for _, left in order]
    elif kind != "plain":
        more = chance.choice([n for n in (1, 2, 3) if n != length])
        plans.append(second := prescribe(more, 3.0 * more))
        order = order[: chance.randint(1, length - 1) if kind == "replan" else length]
        order += [(second, more - k) for k in range(1, more + 1)]
    order = order[: chance.choice([len(order), chance.randint(2, len(order))])]
    story = Story(has_unused_plan=any(all(plan is not used for used, _ in order) for plan in plans))
    story.batches += [([item], False) for plan in plans for item in plan.objects] + [(patient.plan_objects, False)]
    counts_across, counts, day = kind == "library" and chance.random() < 0.5, {}, 0
    for number, (plan, left) in enumerate(order, start=1):
        is_second = bool(story.visits) and story.visits[-1].time == "103000" and chance.random() < 0.15
        day, time = day + (not is_second), "170000" if is_second else "103000"
        counts[id(plan)] = counts.get(id(plan), 0) + 1
        recorded = number if counts_across else counts[id(plan)]
        visits = [Visit(day, time, plan, number, left)]
        if chance.random() < 0.2:
            mu, is_continued = chance.choice([2, 60]), chance.random() < 0.7
            if not is_continued and number < len(order) and order[number][0].fractions == 1:
                mu = 60  # or the next plan, with the very MU that are missing, would be a completion plan
            visits[0].share, visits[0].is_finished = mu / 200, is_continued
            records = plan.records(day, recorded, (mu, 0), time, is_cut=True)
            if is_continued:
                visits.append(Visit(day := day + 1, "110000", plan, number, left, 1 - mu / 200, is_new=False))
                records += plan.records(day, recorded, (100 - mu, 100), "110000", "CONTINUATION", (mu, 0))
        else:
            records = plan.records(day, recorded, time=time)
        story.batches += [([record], False) for record in records]
        for visit in (visit for visit in visits if chance.random() < 0.7):
            visit.shift_mm = chance.choice(SHIFTS_MM)
            names = chance.choice([None, plan, chance.choice(plans) if kind == "library" else plan])
            slices = patient.scan(
                visit.day, (visit.shift_mm, 0, 0), names, f"{int(visit.time) - 1500:06}".replace("85", "45")
            )
            visit.series_uid = slices[0].SeriesInstanceUID
            story.batches.append((slices, False))
            if chance.random() < 0.2:
                visit.shift_mm = chance.choice([mm for mm in SHIFTS_MM if mm != visit.shift_mm])
                story.batches.append(([objects.rtstruct(slices, {"Prostate": ball((visit.shift_mm, 0, 0))})], True))
        story.visits += visits
    return story


def expected(story):
    """Yield each scan's series, fraction number, accumulated mean dose, and verdict (None if too near a level)."""
    visits = story.visits
    for place, visit in enumerate(visits):
        if visit.shift_mm is None:
            continue
        end = place + 1  # a scan also stands for the unscanned visits of its plan that follow it
        while end < len(visits) and visits[end].shift_mm is None and visits[end].plan is visit.plan:
            end += 1
        so_far, last = visits[:end], visits[end - 1]
        accumulated = sum(v.share * v.plan.fraction_gy((v.shift_mm or 0, 0, 0)) for v in so_far)
        scanned, run = [v for v in so_far if v.shift_mm is not None], []
        while scanned[len(run) :] and scanned[-1 - len(run)].plan is visit.plan:
            run.append(scanned[-1 - len(run)])
        typical = np.mean([v.plan.fraction_gy((v.shift_mm, 0, 0)) for v in run])
        outstanding = 1 - sum(v.share for v in so_far if v.number == last.number)
        baseline = sum(v.plan.fraction_gy() for v in so_far if v.is_new) + last.left * visit.plan.fraction_gy()
        loss = 100 * (1 - (accumulated + (last.left + outstanding) * typical) / baseline)
        since_a_scan = visits[
            max([k + 1 for k in range(place) if visits[k].shift_mm is not None], default=0) : place + 1
        ]
        far = [abs(v.shift_mm) >= 8 for v in scanned[-5:]]
        if abs(visit.shift_mm) >= 8 or sum(far) >= 3 or loss >= LOSS_LEVELS[1]:
            verdict = "action"
        elif abs(visit.shift_mm) >= 5 or loss >= LOSS_LEVELS[0] or any(not v.is_finished for v in since_a_scan):
            verdict = "warning"
        else:
            verdict = "incomplete" if story.has_unused_plan else "ok"
        is_clear = all(abs(loss - level) > NEAR_A_LEVEL for level in LOSS_LEVELS)
        yield visit.series_uid, visit.number, accumulated, verdict if is_clear else None


def play(clinic, seed):
    """Send a random course in any order, some of it twice, with work in between. Returns ours beside the model's."""
    chance, patient = random.Random(seed), Patient(clinic)
    story = invent(patient, chance)
    batches = story.batches + chance.sample(story.batches, 2)
    if chance.random() < 0.7:
        chance.shuffle(batches)
    while batches:
        count = chance.randint(1, 12)
        batch, batches = batches[:count], batches[count:]
        for is_reviewed in {is_reviewed for _, is_reviewed in batch}:
            sent = [item for items, flag in batch if flag == is_reviewed for item in items]
            clinic.take(*sent, reviewed_by="Physicist" if is_reviewed else None)
        if chance.random() < 0.4:
            patient.work()
    scans = {scan["series_uid"]: scan for scan in patient.work()}
    return [
        ((scans[uid]["fraction"], patient.mean_gy(scans[uid], "accumulated"), scans[uid]["verdict"]), tuple(model))
        for uid, *model in expected(story)
    ]


def disagreements(pairs):
    return [
        (ours, model)
        for ours, model in pairs
        if ours[0] != model[0] or abs(ours[1] / model[1] - 1) > 0.005 or model[2] not in (None, ours[2])
    ]
