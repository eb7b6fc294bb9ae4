"""Scans into fractions, by the day of acquisition."""

from collections import defaultdict
from datetime import date

from interfraction.db import Session
from interfraction.db.models import Course, Fraction, Patient, Scan


def number_fractions(session: Session, patient: Patient) -> None:
    scans: dict[Course, dict[date, list[Scan]]] = defaultdict(lambda: defaultdict(list))
    for series in patient.series:
        if (scan := series.scan) and scan.plan and series.acquired_at:
            scans[scan.plan.course][series.acquired_at.date()].append(scan)
        elif scan:
            scan.fraction = None
    for course in patient.courses:
        existing = {fraction.day: fraction for fraction in course.fractions}
        days = sorted(scans[course])
        course.fractions = [existing.get(day) or Fraction(day=day) for day in days]
        for place, fraction in enumerate(course.fractions, start=1):
            fraction.scan_day = place
            for scan in scans[course][fraction.day]:
                scan.fraction = fraction
    session.flush()
    for course in patient.courses:
        session.expire(course, ["plans"])
    patient.courses = [course for course in patient.courses if course.plans]
