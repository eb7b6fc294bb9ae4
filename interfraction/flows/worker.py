"""A warm task worker for scans."""

import uuid
from collections.abc import Callable

from prefect.task_worker import serve

from interfraction.db import work
from interfraction.flows.context import database
from interfraction.flows.fraction import run_fraction
from interfraction.flows.fraction_run import engines
from interfraction.flows.reconciler import keep_submitting
from interfraction.imaging.device import warm_up


def serve_worker(wait_for_prefect: Callable[[], None], on_ready: Callable[[], None]) -> None:
    warm_up(database().home.settings.device)
    engines(database().home)
    wait_for_prefect()
    keep_submitting(_submit, lambda: work.forget_submissions(database()), every_seconds=0.1)
    on_ready()
    # One scan at a time: each already uses every core, or the GPU.
    serve(run_fraction, limit=1)


def _submit() -> None:
    for scan_id in work.take_owed(database()):
        run_fraction.delay(scan_id, uuid.uuid4().hex)
