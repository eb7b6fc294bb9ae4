"""A warm task worker for scans."""

import time
import uuid
from collections.abc import Callable

from prefect.task_worker import serve

from interfraction.db import doses, work
from interfraction.flows.context import database
from interfraction.flows.fraction import run_dose, run_fraction
from interfraction.flows.fraction_run import engines
from interfraction.flows.reconciler import keep_submitting
from interfraction.imaging.device import warm_up

DOSE_AGAIN_SECONDS = 5
_dose_submitted: dict[int, float] = {}


def serve_worker(wait_for_prefect: Callable[[], None], on_ready: Callable[[], None]) -> None:
    warm_up(database().home.settings.device)
    engines(database().home)
    wait_for_prefect()
    keep_submitting(_submit, lambda: work.forget_submissions(database()), every_seconds=0.1)
    on_ready()
    # One scan at a time: each already uses every core, or the GPU.
    serve(run_fraction, run_dose, limit=1)  # type: ignore[misc]


def _submit() -> None:
    for scan_id in work.take_owed(database()):
        run_fraction.delay(scan_id, uuid.uuid4().hex)
    for course_id in doses.courses_owed(database()):
        if time.monotonic() > _dose_submitted.get(course_id, 0) + DOSE_AGAIN_SECONDS:
            _dose_submitted[course_id] = time.monotonic()
            run_dose.delay(course_id, uuid.uuid4().hex)
