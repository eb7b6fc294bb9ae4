"""Training a personal model that the database says is owed."""

import logging
import time
from collections.abc import Callable

from interfraction.clinic import patient_models
from interfraction.clinic.contouring import claims
from interfraction.db import Database
from interfraction.errors import InputError, InterfractionError, log_fault
from interfraction.imaging.device import pick_device
from interfraction.learning.fitting import Options, Progress
from interfraction.learning.personalising import personalise
from interfraction.learning.reviewed_cohort import stored_plan
from interfraction.pipeline.plan import prepare_plan
from interfraction.protocols import load_protocols
from interfraction.segmentation.patient_specific import can_start_from
from interfraction.training.bundles import read_bundle

logger = logging.getLogger(__name__)
BEAT_SECONDS = 5.0
UPDATE_SHARE = 3  # going on from an earlier model takes a third of the steps


class UnwantedError(InterfractionError):
    """The plan, a review or the patient has gone."""


def yielding(database: Database, then: Callable[[str, float], object] = lambda *_: None) -> Progress:
    """Progress that stands still while a scan arrives, waits or runs."""

    def progress(stage: str, share: float) -> None:
        then(stage, share)
        while claims.is_busy(database):
            time.sleep(0.5)
            then("Waiting for the day's scans", share)

    return progress


def run_training_job(database: Database, model_id: int) -> bool:
    """False if it failed. The reason is then in the database."""
    if (lesson := patient_models.claim(database, model_id)) is None:
        return True
    label = reason = None
    try:
        label = _train(database, lesson)
    except InterfractionError as error:
        reason = str(error)
    except Exception as error:
        log_fault(logger, f"Personal model {model_id}", error)
        reason = f"{type(error).__name__}; see the trainer's log."
    patient_models.finish(database, lesson, label, reason)
    return label is not None


def _train(database: Database, lesson: patient_models.TrainingJob) -> str:
    home, beaten_at = database.home, time.monotonic()
    out, scratch = home.patient_models / lesson.folder, home.training / "personal" / lesson.folder
    learning, device = home.settings.learning, pick_device(home.settings.device)

    def beat(stage: str, _: float) -> None:
        nonlocal beaten_at
        if time.monotonic() > beaten_at + BEAT_SECONDS:
            beaten_at = time.monotonic()
            if not patient_models.beat(database, lesson, advanced=stage.startswith("Training")):
                raise UnwantedError("It is no longer wanted.")

    if not out.exists():  # a run may have died between writing it and saying so
        progress, protocols = yielding(database, beat), load_protocols(home.protocols)
        progress("Reading the plan", 0)
        ct, rtstruct, choices, reviewed = stored_plan(database, lesson.plan_id, lesson.reviews, protocols)
        plan, start = prepare_plan(ct, rtstruct, protocols.values(), device, choices), None
        if path := (lesson.earlier and home.patient_models / lesson.earlier) or (
            lesson.site_model and home.site_models / lesson.site_model
        ):
            try:
                start = bundle if can_start_from(bundle := read_bundle(path), learning.preset) else None
            except InputError as error:  # it can start afresh
                log_fault(logger, "Opening a model to start from", error)
        steps = max(learning.personal_steps // (UPDATE_SHARE if start and lesson.earlier else 1), 1)
        for folder in (out.parent, scratch):
            folder.mkdir(parents=True, exist_ok=True)
        options = Options(plan.protocol, (), learning.preset, (), steps, 0, device)
        personalise(plan, reviewed, start, options, scratch, out, progress=progress)
    return read_bundle(out).label
