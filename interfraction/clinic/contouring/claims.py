"""The work owed on scans: who may run one, and what becomes of a run that dies."""

import shutil
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from sqlalchemy import ColumnElement, and_, case, or_, select, update

from interfraction.clinic.patient_models import best_for
from interfraction.clinic.site_models import models_of
from interfraction.db import Session
from interfraction.db.columns import now
from interfraction.db.database import Database
from interfraction.db.models import DailyDose, Plan, Scan, Series, State, StoredObject
from interfraction.settings import Home

HEARTBEAT = timedelta(seconds=2)
DEAD_AFTER = timedelta(seconds=12)
SUBMIT_AGAIN_AFTER = timedelta(seconds=15)
ON_THE_COUCH = timedelta(hours=2)
MOST_ATTEMPTS = 10


@dataclass(frozen=True)
class PlanInputs:
    ct: tuple[str, ...]
    structure_set: str
    organ_choices: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class ScanClaim:
    """One run's claim on a scan, with the archive digests of its inputs."""

    scan_id: int
    ticket: str
    cbct: tuple[str, ...]
    course_id: int
    plan: PlanInputs
    reg: str | None
    same_patient: bool
    doubted_until: datetime | None
    models: tuple[Path, ...]  # the personal model and the site's, as far as there are any


def _dead() -> ColumnElement[bool]:
    return and_(Scan.state == State.RUNNING, Scan.heartbeat_at < now() - DEAD_AFTER)


def _unsubmitted() -> ColumnElement[bool]:
    stale = or_(Scan.submitted_at.is_(None), Scan.submitted_at < now() - SUBMIT_AGAIN_AFTER)
    return and_(Scan.state == State.QUEUED, stale)


def take_owed(database: Database, most: int | None = None) -> list[int]:
    """The scans to submit now: those newly queued, those whose submission got lost, and those whose run died.

    A patient on the couch comes before imported history.
    """
    with database.read() as session:
        if session.scalar(select(Scan.id).where(or_(_dead(), _unsubmitted())).limit(1)) is None:
            return []
    with database.write() as session:
        for scan in session.scalars(select(Scan).where(_dead())).all():
            scan.attempts += 1
            discard_drafts(session, scan)
            if scan.ticket:
                shutil.rmtree(database.home.results / scan.ticket, ignore_errors=True)
            if scan.attempts < MOST_ATTEMPTS:
                scan.move_to(State.QUEUED)
            else:
                scan.move_to(State.FAILED, f"The worker died {scan.attempts} times on this scan; check its memory.")
        is_history = case((Series.acquired_at > datetime.now() - ON_THE_COUCH, 0), else_=1)
        waiting = select(Scan).join(Series).where(_unsubmitted()).order_by(is_history, Scan.attempts, Scan.id)
        owed = session.scalars(waiting.limit(most)).all()
        for scan in owed:
            scan.submitted_at = now()
        return [scan.id for scan in owed]


def forget_submissions(database: Database) -> None:
    with database.write() as session:
        session.execute(update(Scan).where(Scan.state == State.QUEUED).values(submitted_at=None))


def is_submitted(database: Database, scan_id: int) -> bool:
    """Whether it is queued, and on its way to a worker."""
    with database.read() as session:
        return session.scalar(select(Scan.submitted_at).filter_by(id=scan_id, state=State.QUEUED)) is not None


def any_queued(database: Database) -> bool:
    with database.read() as session:
        return session.scalar(select(Scan.id).filter_by(state=State.QUEUED).limit(1)) is not None


def hand_back(database: Database, scan_id: int) -> None:
    """From a worker that is busy, so that a free one asks for it again."""
    with database.write() as session:
        session.execute(update(Scan).filter_by(id=scan_id, state=State.QUEUED).values(submitted_at=None))


def is_busy(database: Database) -> bool:
    """Whether a scan is arriving, waiting, running or getting its dose. One left so for minutes has no worker."""
    lately = now() - timedelta(minutes=2)
    arriving = and_(Scan.state == State.RECEIVING, Series.received_at > now() - DEAD_AFTER)
    waiting = and_(Scan.state == State.QUEUED, or_(Scan.submitted_at > lately, Series.received_at > lately))
    running = and_(Scan.state == State.RUNNING, Scan.heartbeat_at > lately)
    unfinished = select(Scan.id).join(Series).where(Scan.state.in_((State.RECEIVING, State.QUEUED, State.RUNNING)))
    with database.read() as session:
        dosing = select(DailyDose.id).where(DailyDose.is_pending, DailyDose.claimed_at > lately)
        return any(
            session.scalar(query.limit(1)) for query in (unfinished.where(or_(arriving, waiting, running)), dosing)
        )


def claim(database: Database, scan_id: int) -> ScanClaim | None:
    """Start a run, unless the scan is no longer queued: it may have been submitted twice."""
    with database.write() as session:
        scan = session.get(Scan, scan_id)
        if scan is None or scan.state != State.QUEUED or scan.plan is None or scan.plan.structure_set.source is None:
            return None
        scan.move_to(State.RUNNING)
        scan.ticket, scan.heartbeat_at = uuid.uuid4().hex, now()
        for folder in discard_drafts(session, scan):
            shutil.rmtree(database.home.results / folder, ignore_errors=True)
        return ScanClaim(
            scan_id=scan.id,
            ticket=scan.ticket,
            cbct=_digests(session, scan.series),
            course_id=scan.plan.course_id,
            plan=plan_inputs(session, scan.plan),
            reg=scan.reg.digest if scan.reg else None,
            same_patient=scan.same_patient,
            doubted_until=scan.series.doubted_until,
            models=models_for(session, database.home, scan.plan, scan.series_id),
        )


def models_for(session: Session, home: Home, plan: Plan, series_id: int | None = None) -> tuple[Path, ...]:
    own = best_for(session, plan, series_id)
    site = [home.site_models / model.folder for model in models_of(session, plan.course).values()]
    return (home.patient_models / own.folder, *site) if own else tuple(site)


def discard_drafts(session: Session, scan: Scan, folder: str | None = None) -> list[str]:
    """Delete the contours of runs that did not finish, or of one such run. Returns their folders."""
    drafts = [result for result in scan.results if not result.inputs and folder in (None, result.folder)]
    for result in drafts:
        sets = result.automatic, result.placed
        scan.results.remove(result)
        session.flush()
        for item in sets:
            session.delete(item)
    return [result.folder for result in drafts]


def plan_inputs(session: Session, plan: Plan) -> PlanInputs:
    assert plan.structure_set.source
    return PlanInputs(
        _digests(session, plan.series), plan.structure_set.source.digest, tuple(plan.organ_choices.items())
    )


def claimed(session: Session, job: ScanClaim) -> Scan | None:
    """The job's scan, unless new data or another run has taken it over."""
    return session.scalar(select(Scan).filter_by(id=job.scan_id, ticket=job.ticket))


def beat(database: Database, job: ScanClaim) -> None:
    with database.write() as session:
        if scan := claimed(session, job):
            scan.heartbeat_at = now()


def give_up(database: Database, job: ScanClaim, state: State, reason: str | None = None) -> None:
    with database.write() as session:
        if scan := session.get(Scan, job.scan_id):
            discard_drafts(session, scan, job.ticket)
            if scan.ticket == job.ticket:
                scan.move_to(state, reason)


def _digests(session: Session, series: Series) -> tuple[str, ...]:
    usable: Sequence[str] = session.scalars(
        select(StoredObject.digest).filter_by(series_id=series.id, set_aside=None).order_by(StoredObject.id)
    ).all()
    return tuple(usable)
