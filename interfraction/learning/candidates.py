"""A site's model is followed here from the start of its training to the end of its acceptance test."""

import shutil
import uuid
from dataclasses import dataclass
from typing import Any

from interfraction.clinic.site_models import in_use
from interfraction.db.database import Database
from interfraction.db.models import ModelState, SiteModel


@dataclass(frozen=True)
class Candidate:
    """A candidate is a site model that is being trained and tested."""

    number: int
    folder: str
    keys: frozenset[str]  # of the scans that it learns from
    rival_folder: str | None  # of the model in use


def begin(database: Database, site: str, kind: str, inputs: str, keys: list[str], again: bool) -> Candidate | None:
    """Return the candidate that was interrupted, or else a new one, unless the latest had the same inputs."""
    with database.write() as session:
        model = next(reversed(session.every(SiteModel, site=site, kind=kind)), None)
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
    database: Database, candidate: Candidate, label: str | None, passed: bool, reason: str, measures: list[Any]
) -> None:
    """Record the outcome of a candidate's acceptance test. With no label, its training has failed."""
    with database.write() as session:
        model = session.get_one(SiteModel, candidate.number)
        model.state = ModelState.PROPOSED if passed else ModelState.REJECTED if label else ModelState.FAILED
        model.label, model.reason, model.measures = label, reason, measures


def drop_unfinished(database: Database, site: str, kind: str) -> None:
    """Fail the interrupted candidates of a site, for which too little data is left."""
    with database.write() as session:
        for model in session.every(SiteModel, site=site, kind=kind, state=ModelState.TRAINING):
            model.state, model.reason = ModelState.FAILED, "Too little of its data is left."


def unfinished(database: Database) -> list[str]:
    """Return the folders of the candidates whose training has not ended."""
    with database.read() as session:
        return [model.folder for model in session.every(SiteModel, state=ModelState.TRAINING)]


def sweep(database: Database) -> None:
    """Delete the working copies of scans that no unfinished model needs."""
    needed = unfinished(database)
    for folder in database.home.training.glob("site/*"):
        if folder.name not in needed:
            shutil.rmtree(folder, ignore_errors=True)
