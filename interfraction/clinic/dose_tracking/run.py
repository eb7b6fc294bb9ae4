"""A course's pending doses are calculated here from what is stored, each day building on the one before."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from interfraction.clinic.contouring.claims import PlanInputs
from interfraction.clinic.contouring.plans import prepared_plan
from interfraction.clinic.dose_tracking.goals import judge_dose
from interfraction.clinic.findings import has_finding
from interfraction.clinic.images import match_of, plan_dose, synthetic_ct
from interfraction.clinic.lookup import protocol_for_course
from interfraction.db import Database, Session, course_rows, jobs
from interfraction.db.contours import grid_of_series, structures_of
from interfraction.db.file_store import archived_series, read_archived
from interfraction.db.models import Course, DailyDose, JobKind, Scan
from interfraction.dose.record import DoseRecord
from interfraction.errors import InputError, Remedy, log_fault, with_remedy
from interfraction.formats.dicom.beams import fractions_of, radiation_of
from interfraction.formats.dose_files import load_sums, save_sums, sums_path
from interfraction.formats.layout import DEFORMATION
from interfraction.imaging.deformation import Deformation
from interfraction.imaging.device import on_device_or_cpu, pick_device
from interfraction.imaging.grid import Volume
from interfraction.pipeline import dosing
from interfraction.pipeline.dose_engine import DoseInputs, dose_engine
from interfraction.pipeline.plan import PreparedPlan
from interfraction.protocols import Protocol
from interfraction.protocols.goals import parse_goal
from interfraction.qa.findings import Code
from interfraction.qa.pairing import by_organ
from interfraction.registration.match import MatchSource
from interfraction.settings import Home

logger = logging.getLogger(__name__)


@dataclass
class _Outcome:
    """The columns of a day's dose. They are filled as far as possible: the change of depth needs no RT Dose."""

    problem: str | None = None
    radiation: str | None = None
    depth_mm: float | None = None
    beam: str | None = None
    record: dict[str, Any] | None = None
    is_accumulated: bool = False


def track_dose(
    database: Database, course_id: int, at_hand: Mapping[str, Volume] | None = None, device: torch.device | None = None
) -> None:
    """Calculate a course's pending days in order, and give way to any scan that is waiting.

    `at_hand` has synthetic CTs that need not be read, by result folder.
    """
    home = database.home
    with database.write() as session:
        if (job := jobs.claimable(session, JobKind.DOSE, course_id)) is None:
            return
        ticket, protocol = jobs.lease(job), protocol_for_course(home, session.get_one(Course, course_id))
    with jobs.renewing(database, ticket):
        while day := _next_day(database, course_id, ticket):
            outcome = _Outcome()
            with database.read() as session:
                dose, earlier = (session.get(DailyDose, key) if key else None for key in day)
                if dose is None:
                    continue
                key, folder = dose.wanted, home.results / dose.result.folder
                calculate = partial(_calculate, home, session, dose, earlier, protocol, at_hand or {}, outcome)
                try:
                    on_device_or_cpu(calculate, device or pick_device(home.settings.device))
                except InputError as error:
                    outcome.problem = str(error)
                except Exception as error:
                    log_fault(logger, f"Dose row {dose.id}", error)
                    outcome.problem = with_remedy(f"{type(error).__name__}.", Remedy.RETRY)
            with database.write() as session:
                if dose := session.first(DailyDose, id=day[0], wanted=key):  # unless its inputs have changed meanwhile
                    for name, value in (vars(outcome) | {"made": key, "is_pending": False}).items():
                        setattr(dose, name, value)
                    judge_dose(dose, protocol)
                gives_way = any(job.ticket is None for job in jobs.due(session, JobKind.SCAN))
                if gives_way and (job := jobs.held(session, ticket)):
                    jobs.release(job)
            for stale in set(folder.glob("dose-*.npz")) - {sums_path(folder, key)} if dose else ():
                stale.unlink(missing_ok=True)


def _next_day(database: Database, course_id: int, ticket: str) -> tuple[int, int | None] | None:
    """Return the first pending day, and the latest accumulated day before it. With none left, the job ends."""
    with database.write() as session:
        if (job := jobs.held(session, ticket)) is None:
            return None
        rows = course_rows.scans_of(session, session.get_one(Course, course_id))
        accumulated = list[DailyDose]()
        for dose in (result.dose for _, result in rows if result and result.dose):
            if dose.is_pending:
                while accumulated and not _sums_of(database.home, accumulated[-1]).exists():  # so it is made again
                    dose = accumulated.pop()
                    dose.made, dose.is_pending = None, True
                return dose.id, accumulated[-1].id if accumulated else None
            accumulated += [dose] if dose.is_chained and dose.is_accumulated else []
        session.delete(job)
        return None


def _sums_of(home: Home, dose: DailyDose) -> Path:
    return sums_path(home.results / dose.result.folder, dose.wanted)


def _calculate(
    home: Home,
    session: Session,
    dose: DailyDose,
    earlier: DailyDose | None,
    protocol: Protocol,
    at_hand: Mapping[str, Volume],
    outcome: _Outcome,
    device: torch.device,
) -> None:
    result, scan = dose.result, dose.result.scan
    assert scan.plan and scan.plan_dose
    rtplans = [read_archived(home, digest) for digest in scan.plan_dose["rtplans"]]
    if radiation := next(filter(None, map(radiation_of, rtplans)), None):
        outcome.radiation = radiation
        raise InputError(f"The dose of this {radiation} plan moves with the anatomy, and must be recalculated.")
    if has_finding(result, Code.REGISTRATION_FAILED):
        raise InputError("The registration failed.")
    rtplan, problem = rtplans[0] if len(rtplans) == 1 else None, scan.plan_dose["problem"]
    if problem and not rtplan:
        raise InputError(problem)

    plan, match = prepared_plan(home, PlanInputs.of(session, scan.plan), device), match_of(home, result.folder)
    sct = at_hand.get(result.folder) or synthetic_ct(home, result.folder)
    outcome.depth_mm, outcome.beam = dosing.depth_change(plan, rtplan, sct, match)
    if problem:
        raise InputError(problem)

    named = frozenset(name.casefold() for line in scan.plan.course.goals or () for name in parse_goal(line).organs)
    planned = _planned_dose(home, plan, tuple(scan.plan_dose["digests"]), rtplan and fractions_of(rtplan), named)
    today = by_organ(structures_of(scan.series.truth or result.automatic), [protocol])
    cut = {row.organ for row in result.changes if row.truncated}
    engine = dose_engine(home.settings.dose_engine)
    gy = engine.dose_of_the_day(DoseInputs(plan, rtplan, planned.dose, sct, match))
    if gy.shape != planned.dose.array.shape or not np.isfinite(gy).all():
        raise InputError(f"The dose method {home.settings.dose_engine} gave no usable dose on the planned dose's grid.")
    record = dosing.dose_of_the_day(planned, gy, today, cut, grid_of_series(scan.series), match)
    record = replace(record, is_matched=result.match_source != MatchSource.IMAGES, basis=engine.basis)

    if planned.fractions and dose.delivered:
        path = home.results / result.folder / DEFORMATION
        deformation = Deformation.load(path, plan.device) if path.exists() else None
        before = _course_up_to(home, earlier, scan) if earlier else None
        record, sums = dosing.accumulate(record, plan, planned, gy, deformation, before, dose.delivered, dose.total)
        save_sums(sums, _sums_of(home, dose))
        outcome.is_accumulated = True
    else:
        why = "the records show no treatment on this day"
        why = why if planned.fractions else "no one RT Plan gives the number of fractions"
        record = replace(record, remark=f"Nothing is accumulated: {why}.", total=planned.fractions)
    outcome.record = record.stored()


def _course_up_to(home: Home, earlier: DailyDose, today: Scan) -> dosing.Earlier:
    before = earlier.result.scan
    assert earlier.record and before.plan and today.plan
    ct = None if before.plan.series is today.plan.series else archived_series(home, before.plan.series.stack)
    is_same_dose = ct is None and before.plan_dose == today.plan_dose
    return dosing.Earlier(DoseRecord.from_stored(earlier.record), load_sums(_sums_of(home, earlier)), is_same_dose, ct)


@lru_cache(maxsize=1)
def _planned_dose(
    home: Home, plan: PreparedPlan, digests: tuple[str, ...], fractions: int | None, named: frozenset[str]
) -> dosing.PlanDose:
    return dosing.prepare_dose(plan, plan_dose(home, digests), fractions, named)
