"""The personal models that are owed, and the one that a scan may use."""

import hashlib
import shutil
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from filelock import FileLock
from sqlalchemy import and_, or_, select, update

from interfraction.clinic.site_models import SEGMENTATION, models_of
from interfraction.db import Session
from interfraction.db.columns import now
from interfraction.db.database import Database
from interfraction.db.models import Patient, PatientModel, Plan, Scan, Series, State
from interfraction.settings import Home

DEAD_AFTER = timedelta(seconds=90)
MOST_ATTEMPTS = 5


@dataclass(frozen=True)
class TrainingJob:
    """One run's claim on a personal model."""

    model_id: int
    plan_id: int
    folder: str
    reviews: dict[str, Any]
    earlier: str | None  # the folder of a personal model to go on from
    site_model: str | None  # or else to start from


def queue_patient_models(session: Session, patient: Patient, plans: Sequence[Plan], home: Home) -> None:
    """A course's newest plan, and that of its latest scan, are each owed a model from itself and one from its reviews.

    The first stays for the gate, and as the one that no withdrawn review can spoil. `plans` are oldest first.
    """
    scans = sorted((s.scan for s in patient.series if s.scan and s.scan.plan), key=lambda scan: scan.id or 0)
    newest, scanned = ({plan.course: plan for plan in some if plan} for some in (plans, [scan.plan for scan in scans]))
    for plan in (plan for plan in plans if not plan.problem):
        key, reviews = _key(plan), _reviews(session, plan)
        is_wanted = home.settings.learning.personal_steps and plan.course.site not in home.settings.engines
        is_current = plan in (newest[plan.course], scanned.get(plan.course))
        owed = [{}, reviews][: 1 + bool(reviews)] if is_wanted and is_current else []
        plan.patient_models = [
            model
            for model in plan.patient_models
            if _is_sound(model, key, reviews) and (model.state != State.QUEUED or model.reviews in owed)
        ]
        missing = [item for item in owed if item not in [model.reviews for model in plan.patient_models]]
        plan.patient_models += [PatientModel(plan_key=key, reviews=item, folder=uuid.uuid4().hex) for item in missing]


def retry_failed(database: Database) -> None:
    with database.write() as session:
        failed = update(PatientModel).filter_by(state=State.FAILED)
        session.execute(failed.values(state=State.QUEUED, attempts=0, reason=None))


def best_for(session: Session, plan: Plan, series_id: int | None = None) -> PatientModel | None:
    """The finished model with the most reviews, none of them withdrawn and none of this very series."""
    key, reviews = _key(plan), _reviews(session, plan)
    reviews.pop(str(series_id), None)
    usable = [model for model in plan.patient_models if model.state == State.DONE and _is_sound(model, key, reviews)]
    return max(usable, key=lambda model: len(model.reviews), default=None)


def next_owed(database: Database) -> int | None:
    """First models before updates, and of the newest plans first, so that imported history delays no patient."""
    is_dead = and_(PatientModel.state == State.RUNNING, PatientModel.heartbeat_at < now() - DEAD_AFTER)
    owed = select(PatientModel.id, PatientModel.reviews).join(Plan).join(Series, Plan.series_id == Series.id)
    owed = owed.where(or_(PatientModel.state == State.QUEUED, is_dead))
    with database.read() as session:
        rows = session.execute(owed.order_by(Series.acquired_at.desc().nulls_last(), PatientModel.id).limit(50)).all()
        return min(rows, key=lambda row: bool(row.reviews)).id if rows else None


def claim(database: Database, model_id: int) -> TrainingJob | None:
    with database.write() as session:
        model = session.get(PatientModel, model_id)
        is_dead = model and model.state == State.RUNNING and model.heartbeat_at < now() - DEAD_AFTER
        if model is None or not (model.state == State.QUEUED or is_dead):
            return None
        model.attempts += 1
        if model.attempts > MOST_ATTEMPTS:
            model.state, model.reason = State.FAILED, f"The trainer died {MOST_ATTEMPTS} times; check its memory."
            return None
        earlier = best_for(session, model.plan) if model.reviews else None
        site_model = None if earlier else models_of(session, model.plan.course).get(SEGMENTATION)
        model.state, model.heartbeat_at = State.RUNNING, now()
        model.started_from = earlier.started_from if earlier else site_model.id if site_model else None
        return TrainingJob(
            model.id,
            model.plan_id,
            model.folder,
            model.reviews,
            earlier.folder if earlier else None,
            site_model.folder if site_model else None,
        )


def beat(database: Database, lesson: TrainingJob, advanced: bool) -> bool:
    """False if the model is no longer wanted."""
    with database.write() as session:
        if model := session.scalar(select(PatientModel).filter_by(folder=lesson.folder)):
            model.heartbeat_at, model.attempts = now(), 0 if advanced else model.attempts
        return model is not None


def finish(database: Database, lesson: TrainingJob, label: str | None, reason: str | None = None) -> None:
    """With no label, it has failed. Of the models with reviews, the two latest are kept."""
    with database.write() as session:
        if model := session.scalar(select(PatientModel).filter_by(folder=lesson.folder)):
            model.state, model.label, model.reason = State.DONE if label else State.FAILED, label, reason
            ended = (State.DONE, State.FAILED)
            older = [item for item in model.plan.patient_models if item.reviews and item.state in ended and label]
            for item in older[:-2]:
                session.delete(item)
    with FileLock(database.home.run / "erase.lock"):
        sweep(database)


def sweep(database: Database) -> None:
    """Delete the bundles that no row names, and the working copies of scans that no run needs."""
    home = database.home
    folders = [*home.patient_models.glob("[!.]*"), *home.training.glob("personal/*")]
    with database.read() as session:
        states = dict(session.execute(select(PatientModel.folder, PatientModel.state)).all())
    for folder in folders:
        is_work = folder.parent != home.patient_models
        if folder.name not in states or (is_work and states[folder.name] in (State.DONE, State.FAILED)):
            shutil.rmtree(folder, ignore_errors=True)


def _key(plan: Plan) -> str:
    parts = plan.series.digest, plan.structure_set.digest, sorted(plan.organ_choices.items())
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _reviews(session: Session, plan: Plan) -> dict[str, Any]:
    """The digest of each scan's approved contours, by its series."""
    scans = session.scalars(select(Scan).filter_by(plan_id=plan.id))
    return {str(scan.series_id): truth.digest for scan in scans if (truth := scan.series.truth)}


def _is_sound(model: PatientModel, key: str, reviews: dict[str, Any]) -> bool:
    return model.plan_key == key and model.reviews.items() <= reviews.items()
