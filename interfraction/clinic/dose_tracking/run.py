"""Working off the dose that a course is owed, from what is stored."""

import logging
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import torch

from interfraction.clinic.contouring import claims
from interfraction.clinic.contouring.plans import prepared
from interfraction.clinic.dose_tracking import schedule
from interfraction.clinic.images import match_of, plan_dose, synthetic_ct
from interfraction.db import Database, Session
from interfraction.db.contours import grid_of_series, structures_of
from interfraction.db.file_store import read_archived
from interfraction.db.models import Course, DailyDose
from interfraction.dose.record import DoseRecord
from interfraction.errors import InputError, log_fault
from interfraction.formats.dicom.beams import fractions_of, radiation_of
from interfraction.formats.dicom.series import read_series
from interfraction.formats.dose_files import load_sums, save_sums, sums_path
from interfraction.formats.layout import DEFORMATION
from interfraction.imaging.deformation import Deformation
from interfraction.imaging.device import on_device_or_cpu, pick_device
from interfraction.imaging.grid import Volume
from interfraction.pipeline import dosing
from interfraction.pipeline.plan import PreparedPlan
from interfraction.protocols import Protocol, load_protocols
from interfraction.protocols.goals import parse_goal
from interfraction.protocols.matching import protocol_of
from interfraction.qa.pairing import by_organ
from interfraction.registration.match import MatchSource
from interfraction.settings import Home

logger = logging.getLogger(__name__)


def work_off(
    database: Database, course_id: int, at_hand: dict[str, Volume] | None = None, device: torch.device | None = None
) -> None:
    """`at_hand` has synthetic CTs that need not be read, by result folder. It stops for a scan that is waiting."""
    device = device or pick_device(database.home.settings.device)
    protocols = list(load_protocols(database.home.protocols).values())
    while job := schedule.claim(database, course_id):
        with database.read() as session:
            dose, earlier = (key and session.get(DailyDose, key) for key in (job.dose_id, job.earlier_id))
            if not (dose and (course := session.get(Course, course_id))):
                return
            protocol, folder = protocol_of(course.site, protocols), database.home.results / dose.result.folder
            if earlier and not sums_path(database.home.results / earlier.result.folder, earlier.wanted).exists():
                schedule.make_again(database, earlier.id, job)
                continue
            outcome: dict[str, Any] = {}
            estimate = partial(_estimate, database, session, dose, earlier or None, protocol, at_hand or {}, outcome)
            try:
                on_device_or_cpu(estimate, device)
            except InputError as error:
                outcome["problem"] = str(error)
            except Exception as error:
                log_fault(logger, f"Dose row {job.dose_id}", error)
                outcome["problem"] = f"{type(error).__name__}. Try again with `interfraction resolve --retry`."
        if schedule.store(database, job, protocol, **outcome):
            for stale in set(folder.glob("dose-*.npz")) - {sums_path(folder, job.key)}:
                stale.unlink(missing_ok=True)
        if claims.any_queued(database):
            return


def _estimate(
    database: Database,
    session: Session,
    dose: DailyDose,
    earlier: DailyDose | None,
    protocol: Protocol,
    at_hand: dict[str, Volume],
    outcome: dict[str, Any],
    device: torch.device,
) -> None:
    """Fills `outcome` as far as it gets: the change of depth needs no RT Dose."""
    home, result, scan = database.home, dose.result, dose.result.scan
    assert scan.plan and scan.plan_dose
    rtplans = [read_archived(home, digest) for digest in scan.plan_dose.get("rtplans", ())]
    if radiation := next(filter(None, map(radiation_of, rtplans)), None):
        outcome["radiation"] = radiation
        raise InputError(f"The dose of this {radiation} plan moves with the anatomy, and must be recalculated.")
    if any(row.code == "registration_failed" for row in result.findings):
        raise InputError("The registration failed.")
    rtplan, match, problem = (
        rtplans[0] if len(rtplans) == 1 else None,
        match_of(home, result.folder),
        scan.plan_dose["problem"],
    )
    if problem and not rtplan:
        raise InputError(problem)
    plan = prepared(home, claims.plan_inputs(session, scan.plan), device)
    sct = at_hand.get(result.folder) or synthetic_ct(home, result.folder)
    outcome["depth_mm"], outcome["beam"] = dosing.depth_change(plan, rtplan, sct, match)
    if problem:
        raise InputError(problem)
    goals = [*map(parse_goal, scan.plan.course.goals or ())]
    named = frozenset(name.casefold() for goal in goals for name in goal.organs)
    planned = planned_dose(home, plan, tuple(scan.plan_dose["digests"]), rtplan and fractions_of(rtplan), named)
    today = by_organ(structures_of(scan.series.truth or result.automatic), [protocol])
    cut = {row.organ for row in result.changes if row.truncated}
    record = dosing.dose_of_the_day(
        planned, today, cut, grid_of_series(scan.series), match, result.match_source != MatchSource.IMAGES
    )
    if planned.fractions and dose.delivered:
        path = home.results / result.folder / DEFORMATION
        deformation = Deformation.load(path, plan.device) if path.exists() else None  # an earlier release kept none
        record, sums = dosing.accumulate(
            record, plan, planned, deformation, _earlier(home, earlier, dose), dose.delivered, dose.total
        )
        save_sums(sums, sums_path(path.parent, dose.wanted))
        outcome["is_accumulated"] = True
    else:
        why = (
            "the records show no treatment on this day"
            if planned.fractions
            else "no one RT Plan gives the number of fractions"
        )
        record = replace(record, remark=f"Nothing is accumulated: {why}.", total=planned.fractions)
    outcome["record"] = record.stored()


def _earlier(home: Home, earlier: DailyDose | None, dose: DailyDose) -> dosing.Earlier | None:
    if earlier is None:
        return None
    before, today = earlier.result.scan, dose.result.scan
    assert earlier.record and before.plan and today.plan
    sums = load_sums(sums_path(home.results / earlier.result.folder, earlier.wanted))
    is_same_ct = before.plan.series is today.plan.series
    ct = None if is_same_ct else read_series(read_archived(home, digest) for digest in before.plan.series.stack)
    return dosing.Earlier(
        DoseRecord.from_stored(earlier.record), sums, is_same_ct and before.plan_dose == today.plan_dose, ct
    )


@lru_cache(maxsize=1)
def planned_dose(
    home: Home, plan: PreparedPlan, digests: tuple[str, ...], fractions: int | None, named: frozenset[str]
) -> dosing.PlanDose:
    return dosing.prepare_dose(plan, plan_dose(home, digests), fractions, named)
