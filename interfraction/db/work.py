"""The work owed on scans: who may run one, and what becomes of a run that dies."""

import shutil
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from sqlalchemy import ColumnElement, and_, or_, select, update

from interfraction.db.columns import now
from interfraction.db.database import Database, Session
from interfraction.db.models import Plan, Scan, Series, State, StoredObject
from interfraction.db.personal import best_for
from interfraction.db.registry import models_of

HEARTBEAT = timedelta(seconds=2)
DEAD_AFTER = timedelta(seconds=12)
SUBMIT_AGAIN_AFTER = timedelta(seconds=30)
MOST_ATTEMPTS = 10


@dataclass(frozen=True)
class PlanInputs:
    ct: tuple[str, ...]
    structure_set: str
    organ_choices: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Job:
    """One run's claim on a scan, with the archive digests of its inputs."""

    scan_id: int
    ticket: str
    cbct: tuple[str, ...]
    course_id: int
    plan: PlanInputs
    reg: str | None
    same_patient: bool
    models: tuple[Path, ...]  # the personal model and the site's, as far as there are any


def _dead() -> ColumnElement[bool]:
    return and_(Scan.state == State.RUNNING, Scan.heartbeat_at < now() - DEAD_AFTER)


def _unsubmitted() -> ColumnElement[bool]:
    stale = or_(Scan.submitted_at.is_(None), Scan.submitted_at < now() - SUBMIT_AGAIN_AFTER)
    return and_(Scan.state == State.QUEUED, stale)


def take_owed(database: Database) -> list[int]:
    """The scans to submit now: those newly queued, those whose submission got lost, and those whose run died."""
    with database.read() as session:
        if session.scalar(select(Scan.id).where(or_(_dead(), _unsubmitted())).limit(1)) is None:
            return []
    with database.write() as session:
        for scan in session.scalars(select(Scan).where(_dead())).all():
            scan.attempts += 1
            if scan.ticket:
                shutil.rmtree(database.home.results / scan.ticket, ignore_errors=True)
            if scan.attempts < MOST_ATTEMPTS:
                scan.move_to(State.QUEUED)
            else:
                scan.move_to(State.FAILED, f"The worker died {scan.attempts} times on this scan; check its memory.")
        owed = session.scalars(select(Scan).where(_unsubmitted()).order_by(Scan.attempts, Scan.id)).all()
        for scan in owed:
            scan.submitted_at = now()
        return [scan.id for scan in owed]


def forget_submissions(database: Database) -> None:
    with database.write() as session:
        session.execute(update(Scan).where(Scan.state == State.QUEUED).values(submitted_at=None))


def is_queued(database: Database, scan_id: int) -> bool:
    with database.read() as session:
        return session.scalar(select(Scan.state).filter_by(id=scan_id)) == State.QUEUED


def is_busy(database: Database) -> bool:
    """Whether a scan is arriving, waiting for a worker or running. One left so for minutes has no worker."""
    lately = now() - timedelta(minutes=2)
    arriving = and_(Scan.state == State.RECEIVING, Series.received_at > now() - DEAD_AFTER)
    waiting = and_(Scan.state == State.QUEUED, or_(Scan.submitted_at > lately, Series.received_at > lately))
    running = and_(Scan.state == State.RUNNING, Scan.heartbeat_at > lately)
    unfinished = select(Scan.id).join(Series).where(Scan.state.in_((State.RECEIVING, State.QUEUED, State.RUNNING)))
    with database.read() as session:
        return session.scalar(unfinished.where(or_(arriving, waiting, running)).limit(1)) is not None


def claim(database: Database, scan_id: int) -> Job | None:
    """Start a run, unless the scan is no longer queued: it may have been submitted twice."""
    with database.write() as session:
        scan = session.get(Scan, scan_id)
        if scan is None or scan.state != State.QUEUED or scan.plan is None or scan.plan.structure_set.source is None:
            return None
        scan.move_to(State.RUNNING)
        scan.ticket, scan.heartbeat_at = uuid.uuid4().hex, now()
        home, own = database.home, best_for(session, scan.plan, scan.series_id)
        models = [home.personal_models / own.folder] if own else []
        models += [home.site_models / model.folder for model in models_of(session, scan.plan.course).values()]
        return Job(
            scan_id=scan.id,
            ticket=scan.ticket,
            cbct=_digests(session, scan.series),
            course_id=scan.plan.course_id,
            plan=plan_inputs(session, scan.plan),
            reg=scan.reg.digest if scan.reg else None,
            same_patient=scan.same_patient,
            models=tuple(models),
        )


def plan_inputs(session: Session, plan: Plan) -> PlanInputs:
    assert plan.structure_set.source
    return PlanInputs(
        _digests(session, plan.series), plan.structure_set.source.digest, tuple(plan.organ_choices.items())
    )


def claimed(session: Session, job: Job) -> Scan | None:
    """The job's scan, unless new data or another run has taken it over."""
    return session.scalar(select(Scan).filter_by(id=job.scan_id, ticket=job.ticket))


def beat(database: Database, job: Job) -> None:
    with database.write() as session:
        if scan := claimed(session, job):
            scan.heartbeat_at = now()


def give_up(database: Database, job: Job, state: State, reason: str | None = None) -> None:
    with database.write() as session:
        if scan := claimed(session, job):
            scan.move_to(state, reason)


def _digests(session: Session, series: Series) -> tuple[str, ...]:
    usable: Sequence[str] = session.scalars(
        select(StoredObject.digest).filter_by(series_id=series.id, set_aside=None).order_by(StoredObject.id)
    ).all()
    return tuple(usable)
