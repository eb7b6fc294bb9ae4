"""The personal models that are owed, and the one that a scan may use."""

import hashlib
import shutil
import uuid
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from filelock import FileLock
from sqlalchemy import and_, or_, select

from interfraction.db.database import Database, Session
from interfraction.db.models import Patient, PersonalModel, Plan, Scan, Series, State, now
from interfraction.db.registry import SEGMENTATION, models_of
from interfraction.settings import Home

DEAD_AFTER = timedelta(seconds=90)
MOST_ATTEMPTS = 5


@dataclass(frozen=True)
class Lesson:
    """One run's claim on a personal model."""

    model_id: int
    plan_id: int
    folder: str
    reviews: dict[str, Any]
    earlier: str | None  # the folder of a personal model to go on from
    site_model: str | None  # or else to start from


def queue_personal(session: Session, patient: Patient, home: Home) -> None:
    """A plan in use is owed a model from itself alone, and another from all of its reviews."""
    scans = [series.scan for series in patient.series if series.scan and series.scan.plan]
    for course in patient.courses:
        wanted = home.settings.learning.personal_steps and course.site not in home.settings.engines
        latest = max((scan for scan in scans if scan.plan in course.plans), key=lambda scan: scan.id, default=None)
        for plan in course.plans:
            key, reviews, kept = _key(plan), _reviews(session, plan), []
            # The one from the plan alone stays for the gate, and as the one that no withdrawn review can spoil.
            for model in list(plan.personal_models):
                is_owed = model.state != State.QUEUED or model.reviews in ({}, reviews)
                if is_owed and _is_sound(model, key, reviews):
                    kept.append(model.reviews)
                else:
                    plan.personal_models.remove(model)
            if wanted and not plan.problem and plan in (course.plans[-1], latest and latest.plan):
                missing = [item for item in ({}, reviews)[: 1 + bool(reviews)] if item not in kept]
                plan.personal_models += [
                    PersonalModel(plan_key=key, reviews=item, folder=uuid.uuid4().hex) for item in missing
                ]


def best_for(session: Session, plan: Plan, series_id: int | None = None) -> PersonalModel | None:
    """The finished model with the most reviews, none of them withdrawn and none of this very series."""
    key, reviews = _key(plan), _reviews(session, plan)
    reviews.pop(str(series_id), None)
    usable = [model for model in plan.personal_models if model.state == State.DONE and _is_sound(model, key, reviews)]
    return max(usable, key=lambda model: len(model.reviews), default=None)


def next_owed(database: Database) -> int | None:
    """First models before updates, and of the newest plans first, so that imported history delays no patient."""
    is_dead = and_(PersonalModel.state == State.RUNNING, PersonalModel.heartbeat_at < now() - DEAD_AFTER)
    owed = select(PersonalModel.id, PersonalModel.reviews).join(Plan).join(Series, Plan.series_id == Series.id)
    owed = owed.where(or_(PersonalModel.state == State.QUEUED, is_dead))
    with database.read() as session:
        rows = session.execute(owed.order_by(Series.acquired_at.desc().nulls_last(), PersonalModel.id).limit(50)).all()
        return min(rows, key=lambda row: bool(row.reviews)).id if rows else None


def claim(database: Database, model_id: int) -> Lesson | None:
    with database.write() as session:
        model = session.get(PersonalModel, model_id)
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
        return Lesson(
            model.id,
            model.plan_id,
            model.folder,
            model.reviews,
            earlier.folder if earlier else None,
            site_model.folder if site_model else None,
        )


def beat(database: Database, lesson: Lesson, advanced: bool) -> bool:
    """False if the model is no longer wanted."""
    with database.write() as session:
        if model := session.scalar(select(PersonalModel).filter_by(folder=lesson.folder)):
            model.heartbeat_at, model.attempts = now(), 0 if advanced else model.attempts
        return model is not None


def finish(database: Database, lesson: Lesson, label: str | None, reason: str | None = None) -> None:
    """With no label, it has failed. Of the models with reviews, the two latest are kept."""
    with database.write() as session:
        if model := session.scalar(select(PersonalModel).filter_by(folder=lesson.folder)):
            model.state, model.label, model.reason = State.DONE if label else State.FAILED, label, reason
            ended = (State.DONE, State.FAILED)
            older = [item for item in model.plan.personal_models if item.reviews and item.state in ended and label]
            for item in older[:-2]:
                session.delete(item)
    with FileLock(database.home.run / "erase.lock"):
        sweep(database)


def sweep(database: Database) -> None:
    """Delete the bundles that no row names, and the working copies of scans that no run needs."""
    home = database.home
    folders = [*home.personal_models.glob("[!.]*"), *home.training.glob("personal/*")]
    with database.read() as session:
        states = dict(session.execute(select(PersonalModel.folder, PersonalModel.state)).all())
    for folder in folders:
        is_work = folder.parent != home.personal_models
        if folder.name not in states or (is_work and states[folder.name] in (State.DONE, State.FAILED)):
            shutil.rmtree(folder, ignore_errors=True)


def _key(plan: Plan) -> str:
    parts = plan.series.digest, plan.structure_set.digest, sorted(plan.organ_choices.items())
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _reviews(session: Session, plan: Plan) -> dict[str, Any]:
    """The digest of each scan's approved contours, by its series."""
    scans = session.scalars(select(Scan).filter_by(plan_id=plan.id))
    return {str(scan.series_id): truth.digest for scan in scans if (truth := scan.series.truth)}


def _is_sound(model: PersonalModel, key: str, reviews: dict[str, Any]) -> bool:
    return model.plan_key == key and model.reviews.items() <= reviews.items()
