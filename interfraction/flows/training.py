"""The flow that trains a patient's model, and the worker that serves it when no scan needs the machine."""

import os
import threading
import time
import uuid
from collections.abc import Callable

from prefect import flow, task
from prefect.task_worker import serve

from interfraction.clinic import patient_models
from interfraction.flows.context import StoppedError, database
from interfraction.flows.reconciler import keep_submitting

SUBMIT_AGAIN_SECONDS = 5
_training = threading.Lock()


@flow(name="personalise", persist_result=False)
def personalise_flow(model_id: int) -> None:
    from interfraction.learning.training_jobs import run_training_job  # torch is loaded only once there is work

    if not run_training_job(database(), model_id):
        raise StoppedError("See `interfraction models`.")


@task(name="run-personalise")
def run_personalise(model_id: int, submission: str) -> None:
    with _training:
        personalise_flow(model_id, return_state=True)


def serve_trainer(on_ready: Callable[[], None]) -> None:
    again_at: dict[int, float] = {}

    def submit() -> None:
        if (
            not _training.locked()
            and (owed := patient_models.next_owed(database()))
            and time.monotonic() > again_at.get(owed, 0)
        ):
            again_at[owed] = time.monotonic() + SUBMIT_AGAIN_SECONDS
            run_personalise.delay(owed, uuid.uuid4().hex)

    on_ready()
    os.nice(19)  # for the threads that start from here on
    keep_submitting(submit, again_at.clear, every_seconds=1)
    serve(run_personalise, limit=1)
