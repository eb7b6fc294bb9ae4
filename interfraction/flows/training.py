"""The flow that trains a patient's model, and the worker that serves it when no scan needs the machine."""

import os
import threading
from collections.abc import Callable

from prefect import flow, task
from prefect.task_worker import serve

from interfraction.db import JobKind
from interfraction.flows.context import StoppedError, database
from interfraction.flows.dispatch import OneAtATime, keep_dispatching

_training = threading.Lock()


@flow(name="personalise", persist_result=False)
def personalise_flow(model_id: int) -> None:
    """Train one patient-specific model."""
    from interfraction.learning.training_jobs import run_training_job  # torch is loaded only once there is work

    if not run_training_job(database(), model_id):
        raise StoppedError("See `interfraction models`.")


@task(name="run-personalise")
def run_personalise(model_id: int, submission: str) -> None:
    """Start the training flow, one at a time."""
    with _training:
        personalise_flow(model_id, return_state=True)


def serve_trainer(on_ready: Callable[[], None]) -> None:
    """Run the trainer until it is killed."""

    submitter = OneAtATime(JobKind.TRAINING, run_personalise)

    def dispatch() -> None:
        if not _training.locked():
            submitter.submit_next()

    on_ready()
    os.nice(19)  # for the threads that start from here on
    keep_dispatching(dispatch, [JobKind.TRAINING], every_seconds=1)
    serve(run_personalise, limit=1)
