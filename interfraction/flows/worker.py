"""A warm task worker, with the reconciler that hands Prefect whatever the database says is owed."""

import logging
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

from prefect.task_worker import serve

from interfraction.db import DatabaseError, work
from interfraction.errors import log_fault
from interfraction.flows.context import database
from interfraction.flows.fraction import run_fraction
from interfraction.imaging.device import warm_up

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.1


def serve_worker(wait_for_prefect: Callable[[], None], on_ready: Callable[[], None]) -> None:
    warm_up(database().home.settings.device)
    wait_for_prefect()
    work.forget_submissions(database())
    threading.Thread(target=_reconcile, daemon=True).start()
    on_ready()
    # One scan at a time: each already uses every core, or the GPU.
    serve(run_fraction, limit=1)


def _reconcile() -> None:
    while True:
        time.sleep(POLL_SECONDS)
        try:
            for scan_id in work.take_owed(database()):
                run_fraction.delay(scan_id, uuid.uuid4().hex)
        except Exception as error:  # Prefect is down; the scans stay queued
            log_fault(logger, "Submitting to Prefect", error)
            time.sleep(2)
            with suppress(DatabaseError):
                work.forget_submissions(database())
