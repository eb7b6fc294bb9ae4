"""Scans and treatment records into fractions, by their day."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date

from interfraction.clinic.linking.evidence import Evidence, identity_of
from interfraction.clinic.linking.plans import rtplans_on
from interfraction.db import Session
from interfraction.db.models import Course, Fraction, Patient, Plan, Scan
from interfraction.errors import InputError
from interfraction.formats.dicom.rtrecord import TreatmentRecord


def number_fractions(session: Session, patient: Patient, plans: Sequence[Plan], evidence: Evidence) -> None:
    """Give each course a numbered fraction for each day with a scan or a treatment record."""
    scans: dict[Course, dict[date, list[Scan]]] = defaultdict(lambda: defaultdict(list))
    for series in patient.series:
        if (scan := series.scan) and scan.plan and series.acquired_at:
            scans[scan.plan.course][series.acquired_at.date()].append(scan)
        elif scan:
            scan.fraction = None
    records = _records_by_course(patient, plans, evidence)
    for course in patient.courses:
        existing = {fraction.day: fraction for fraction in course.fractions}
        scan_days, numbers = sorted(scans[course]), dict(course_numbers(records[course]))
        course.fractions = [existing.get(day) or Fraction(day=day) for day in sorted({*scan_days, *numbers})]
        for fraction in course.fractions:
            fraction.scan_day = scan_days.index(fraction.day) + 1 if fraction.day in scan_days else 0
            fraction.number, fraction.planned = numbers.get(fraction.day, (None, None))
            for scan in scans[course][fraction.day]:
                scan.fraction = fraction
    session.flush()
    for course in patient.courses:
        session.expire(course, ["plans"])
    patient.courses = [course for course in patient.courses if course.plans]


def course_numbers(records: Sequence[TreatmentRecord]) -> Iterator[tuple[date, tuple[int | None, int | None]]]:
    """Yield each treated day with its number in the course, and the number that the course will end on.

    A record counts within its own plan. A new plan that starts counting again goes on from where the course stood,
    and plans that are delivered on the same day make one fraction.
    """
    reached, counts = 0, dict[tuple[str | None, int], int]()
    for day in sorted({record.day for record in records}):
        steps, left = [], []
        today = [(record.number, record) for record in records if record.day == day and record.number]
        before = dict(counts)
        for number, record in sorted(today, key=lambda pair: pair[0]):
            key = record.plan_uid, record.group
            steps.append(number - before.setdefault(key, reached if number > reached else 0))
            left += [record.planned - number] if record.planned and record.planned >= number else []
            counts[key] = number
        reached += max(steps, default=0)
        yield date.fromisoformat(day), (reached if steps else None, reached + min(left) if left else None)


def _records_by_course(
    patient: Patient, plans: Sequence[Plan], evidence: Evidence
) -> dict[Course, list[TreatmentRecord]]:
    """A record belongs to the course of the RT Plan that it names, or else of the scans that name the same one."""
    plan_of = {
        uid: series.scan.plan
        for series in patient.series
        for uid in series.plan_uids
        if series.scan and series.scan.plan
    }
    plan_of |= {rtplan.uid: plan for plan in plans for rtplan in rtplans_on(plan.structure_set, evidence)}
    records: dict[Course, list[TreatmentRecord]] = defaultdict(list)
    for stored, record in evidence.records.items():
        try:
            if record.plan_uid is None:
                raise InputError("The treatment record names no RT Plan, so its course is unknown.")
            if (plan := plan_of.get(record.plan_uid)) is None:
                raise InputError("The treatment record is waiting for its RT Plan, with its structure set and CT.")
            identity_of(stored).require_same(identity_of(plan.series), "The treatment record", "its plan")
        except InputError as error:
            stored.set_aside = str(error)
        else:
            stored.set_aside = None
            records[plan.course].append(record)
    return records
