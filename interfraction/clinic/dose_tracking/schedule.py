"""A course's pending doses are found here. Each day builds on the one before."""

import hashlib
from collections.abc import Iterator, Sequence

from interfraction.clinic.findings import has_finding
from interfraction.db import Session, course_rows
from interfraction.db.models import (
    Course,
    DailyDose,
    Fraction,
    Job,
    JobKind,
    State,
)
from interfraction.qa.findings import Code
from interfraction.settings import DEFAULT_DOSE_ENGINE, Settings

UNDER_WAY = State.RECEIVING, State.QUEUED, State.RUNNING


def schedule_doses(session: Session, course: Course, settings: Settings) -> None:
    """Give each result a key of all that its dose depends on, and queue the course if any key is new."""
    rows = course_rows.scans_of(session, course)
    unfit = {result.id for _, result in rows if result and has_finding(result, Code.REGISTRATION_FAILED)}
    numbers, last = dict(_numbered(course.fractions)), {scan.fraction_id: (scan, result) for scan, result in rows}
    # A fraction with no usable scan is counted with the scanned day before it.
    starts = [
        numbers[key]
        for key, (scan, result) in last.items()
        if key in numbers and (scan.state in UNDER_WAY or (result and result.id not in unfit))
    ]
    chain = "" if settings.dose_engine == DEFAULT_DOSE_ENGINE else settings.dose_engine  # every key builds on it
    total, named = None, sorted({line.rpartition(":")[0] for line in course.goals or ()})
    for scan, result in rows:
        if result is None:
            continue
        assert scan.fraction
        total, number = scan.fraction.planned or total, None if result.id in unfit else numbers.get(scan.fraction_id)
        is_last = last[scan.fraction_id][0] is scan and number is not None
        following = [start - 1 for start in starts if start > (number or 0)]
        delivered = min(following, default=max(numbers.values())) if is_last else number
        contours = (scan.series.truth or result.automatic).digest
        key = hashlib.sha256(
            repr((result.folder, scan.plan_dose, contours, delivered, total, named, chain)).encode()
        ).hexdigest()
        dose = result.dose = result.dose or DailyDose()
        dose.wanted, dose.delivered, dose.total, dose.is_chained = key, delivered, total, is_last
        dose.is_pending = key != dose.made
        chain = key if is_last else chain
    # While a scan is waiting or running, its own run will see to the course.
    is_busy = any(scan.state in (State.QUEUED, State.RUNNING) for scan, _ in rows)
    is_pending = any(result and result.dose and result.dose.is_pending for _, result in rows)
    course.job = (course.job or Job(kind=JobKind.DOSE)) if is_pending and not is_busy else None


def _numbered(fractions: Sequence[Fraction]) -> Iterator[tuple[int | None, int]]:
    """By the records. A scan day without one counts as a fraction, unless later records leave no room for it."""
    count, ordered = 0, sorted(fractions, key=lambda fraction: fraction.day)
    for place, fraction in enumerate(ordered):
        following = next((later.number for later in ordered[place + 1 :] if later.number), None)
        number = fraction.number or count + 1
        if number > count and (fraction.number or following is None or following > number):
            yield fraction.id, (count := number)
