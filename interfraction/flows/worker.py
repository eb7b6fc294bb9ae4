"""This is the warm worker for scans and doses. Any number may run, and each asks for work only when it is free."""

import time
from collections.abc import Callable
from concurrent.futures import Future

from prefect.task_worker import serve

from interfraction.clinic.contouring.plans import expected_plan, make_ready, warm_up_engines
from interfraction.db import JobKind
from interfraction.flows.context import database
from interfraction.flows.dispatch import OneAtATime, keep_dispatching
from interfraction.flows.fraction import busy, engine_thread, run_dose, run_fraction

LOOK_AGAIN_SECONDS = 0.25


def serve_worker(wait_for_prefect: Callable[[], None], on_ready: Callable[[], None]) -> None:
    """Run a worker until it is killed."""
    engine_thread.submit(warm_up_engines, database().home).result()
    wait_for_prefect()
    keep_dispatching(_Dispatcher().dispatch, [JobKind.SCAN, JobKind.DOSE], every_seconds=0.05)
    on_ready()
    serve(run_fraction, run_dose, limit=4)  # type: ignore[misc]


class _Dispatcher:
    """Scans come first, then preparing the plan of a patient whose slices are arriving, and then doses."""

    def __init__(self) -> None:
        self._scans, self._doses = OneAtATime(JobKind.SCAN, run_fraction), OneAtATime(JobKind.DOSE, run_dose)
        self._looked_at = 0.0
        self._expected: object = None
        self._preparing: Future[None] | None = None

    def dispatch(self) -> None:
        if busy.locked() or self._scans.submit_next():
            time.sleep(0.1)
        elif time.monotonic() > self._looked_at + LOOK_AGAIN_SECONDS and (
            not self._preparing or self._preparing.done()
        ):
            self._looked_at = time.monotonic()
            if found := expected_plan(database(), self._expected):
                self._expected, inputs, models = found
                self._preparing = engine_thread.submit(make_ready, database().home, inputs, models)
            else:
                self._doses.submit_next()
