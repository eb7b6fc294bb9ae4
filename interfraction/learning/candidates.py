"""A site's model from the start of its training to the gate's verdict."""

import shutil
import uuid
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select

from interfraction.clinic.site_models import in_use
from interfraction.db.database import Database
from interfraction.db.models import ModelState, SiteModel


@dataclass(frozen=True)
class Candidate:
    number: int
    folder: str
    keys: frozenset[str]  # of the scans that it learns from
    rival_folder: str | None  # of the model in use


def begin(database: Database, site: str, kind: str, inputs: str, keys: list[str], again: bool) -> Candidate | None:
    """The one that was interrupted, or else a new one. None if the latest had the same inputs."""
    with database.write() as session:
        model = session.scalar(select(SiteModel).filter_by(site=site, kind=kind).order_by(SiteModel.id.desc()))
        if model and model.state == ModelState.TRAINING and not set(model.trained_on) <= set(keys):
            model.state, model.reason = ModelState.FAILED, "A scan that it was learning from has been withdrawn."
        if model is None or model.state != ModelState.TRAINING:
            if model and model.inputs == inputs and not again:
                return None
            session.add(
                model := SiteModel(site=site, kind=kind, inputs=inputs, trained_on=keys, folder=uuid.uuid4().hex)
            )
        rival = in_use(session, site, kind)
        model.rival_id = rival.id if rival else None
        session.flush()
        return Candidate(model.id, model.folder, frozenset(model.trained_on), rival.folder if rival else None)


def end(
    database: Database, candidate: Candidate, label: str | None, passed: bool, reason: str, gate: list[Any]
) -> None:
    """With no label, it has failed."""
    with database.write() as session:
        model = session.get_one(SiteModel, candidate.number)
        model.state = ModelState.PROPOSED if passed else ModelState.REJECTED if label else ModelState.FAILED
        model.label, model.reason, model.gate = label, reason, gate


def drop_unfinished(database: Database, site: str, kind: str) -> None:
    with database.write() as session:
        for model in session.scalars(select(SiteModel).filter_by(site=site, kind=kind, state=ModelState.TRAINING)):
            model.state, model.reason = ModelState.FAILED, "Too little of its data is left."


def unfinished(database: Database) -> list[str]:
    with database.read() as session:
        return list(session.scalars(select(SiteModel.folder).filter_by(state=ModelState.TRAINING)))


def sweep(database: Database) -> None:
    """Delete the working copies of scans that no unfinished model needs."""
    needed = unfinished(database)
    for folder in database.home.training.glob("site/*"):
        if folder.name not in needed:
            shutil.rmtree(folder, ignore_errors=True)
