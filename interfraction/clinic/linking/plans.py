"""Structure sets onto their series; plans; and plans into courses."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from interfraction.clinic.aliases import remembered
from interfraction.clinic.linking.evidence import Evidence, identity_of
from interfraction.db import Session, catalogue
from interfraction.db.models import Course, Patient, Plan, Series, StoredObject, StoredStructureSet
from interfraction.errors import InputError
from interfraction.formats.dicom.rtplan import RtPlan
from interfraction.protocols import Protocol, match_structures
from interfraction.protocols.matching import UNKNOWN_SITE

LONGEST_REPLAN_GAP = timedelta(days=90)


def attach_structure_sets(
    session: Session, patient: Patient, evidence: Evidence, repeats: Mapping[Series, Series]
) -> None:
    """Attach each structure set to its series, or to the export that stands for a repeat of it."""
    for structure_set, stored in evidence.structure_sets:
        try:
            series = _series_for(session, patient, structure_set, stored)
            structure_set.series, stored.set_aside = repeats.get(series, series), None
        except InputError as error:
            structure_set.series, stored.set_aside = None, str(error)


def _series_for(session: Session, patient: Patient, structure_set: StoredStructureSet, stored: StoredObject) -> Series:
    frame_uid, named = stored.details["frame_uid"], stored.details["series_uids"]
    if named:
        found = [series for series in patient.series if series.uid in named]
        if not found and (scanned := catalogue.series_of_synthetic_ct(session, named)):
            found = [scanned]
        if not found and any(session.first(Series, uid=uid) for uid in named):
            raise InputError("The structure set belongs to another patient than its scan: the patient ID differs.")
    else:
        found = [series for series in patient.series if series.frame_uid == frame_uid]
        # A CBCT may share the planning frame. A plain structure set there is the plan's; a reviewed one may not be.
        if not structure_set.reviewed_by and not stored.details["is_ours"]:
            found = [series for series in found if not series.is_cbct] or found
    if not found:
        raise InputError("The structure set is waiting for the CT series that it was drawn on.")
    if len(found) > 1:
        raise InputError(f"The structure set fits {len(found)} CT series; export it with its image references.")
    (series,) = found
    identity_of(stored).require_same(identity_of(series), "The structure set", "its scan")
    if series.frame_uid != frame_uid:
        raise InputError("The structure set lies in another frame of reference than its scan.")
    return series


def update_plans(session: Session, patient: Patient, evidence: Evidence, protocols: Sequence[Protocol]) -> list[Plan]:
    """Keep one plan for each distinct structure set on a CT that is no CBCT, and return them oldest first."""
    existing = {plan.structure_set: plan for course in patient.courses for plan in course.plans}
    distinct: dict[tuple[str | int, str], tuple[StoredStructureSet, StoredObject, Series]] = {}
    # Of two exports of one plan, the one already in use stays.
    for structure_set, stored in sorted(evidence.structure_sets, key=lambda pair: pair[0] not in existing):
        if (series := structure_set.series) and not series.is_cbct and not stored.details["is_ours"]:
            distinct.setdefault((series.id, structure_set.digest), (structure_set, stored, series))
    plans: list[Plan] = []
    latest: dict[str, Plan] = {}
    for structure_set, stored, series in sorted(distinct.values(), key=lambda item: (planned_at(item[2]), item[0].id)):
        plan = existing.pop(structure_set, None) or Plan(organ_choices=remembered(session, structure_set, protocols))
        site = _check(plan, structure_set, stored, series, protocols)
        before = latest.get(site)
        if before and planned_at(series) - planned_at(before.series) <= LONGEST_REPLAN_GAP:
            course = before.course
        elif plan.course and all(plan.course is not other.course for other in plans):
            course = plan.course
        else:
            course = Course(site=site)
            patient.courses.append(course)
        rtplans = rtplans_on(structure_set, evidence)
        plan.label = min((p.label for p in rtplans if p.is_usable), default=structure_set.label)
        session.add(plan)
        course.site, plan.course, plan.structure_set, plan.series = site, course, structure_set, series
        plans.append(plan)
        latest[site] = plan
    for plan in existing.values():
        session.delete(plan)
    session.flush()
    return plans


def exported_as(structure_set: StoredStructureSet, evidence: Evidence) -> set[str]:
    """Return the UIDs under which the same contours have come."""
    return {stored.uid for other, stored in evidence.structure_sets if other.digest == structure_set.digest}


def rtplans_on(structure_set: StoredStructureSet, evidence: Evidence) -> list[RtPlan]:
    """Return the RT Plans that refer to a structure set, under any of its UIDs."""
    uids = exported_as(structure_set, evidence)
    return [rtplan for rtplan in evidence.rtplans.values() if rtplan.structure_set_uid in uids]


def planned_at(series: Series) -> datetime:
    """Return when a planning CT was taken. One with no date counts as the oldest."""
    return series.acquired_at or datetime.min


def _check(
    plan: Plan, structure_set: StoredStructureSet, stored: StoredObject, series: Series, protocols: Sequence[Protocol]
) -> str:
    """Note what stops a plan from being used, and return its site."""
    site, plan.problem, plan.remedy = UNKNOWN_SITE.site, None, None
    try:
        drawn = [(contour.name, contour.kind) for contour in structure_set.contours]
        site = match_structures(drawn, protocols, plan.organ_choices)[0].site
    except InputError as error:
        plan.problem, plan.remedy = error.reason, error.remedy
    if problem := _problem_of_ct(series, stored):
        plan.problem, plan.remedy = problem, None
    return site


def _problem_of_ct(series: Series, structure_set: StoredObject) -> str | None:
    if series.receiving:
        return "The planning CT is still arriving."
    if series.problem:
        return f"The planning CT cannot be used. {series.problem}"
    absent = set(structure_set.details["image_uids"]) - set(series.image_uids)
    return (
        f"The planning CT lacks {len(absent)} of its structure set's slices; send the series again." if absent else None
    )
