"""A warm task worker for scans. Any number may run, and each asks for work only when it is free."""

import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future

from prefect.task_worker import serve

from interfraction.clinic.contouring import claims
from interfraction.clinic.contouring.plans import engines, make_ready
from interfraction.clinic.dose_tracking import schedule
from interfraction.db.expected import expected_plan
from interfraction.flows.context import database
from interfraction.flows.fraction import busy, engine_thread, run_dose, run_fraction
from interfraction.flows.reconciler import keep_submitting
from interfraction.imaging.device import pick_device, warm_up

PATIENCE_SECONDS, DOSE_AGAIN_SECONDS, LOOK_AGAIN_SECONDS = 5, 2, 0.25


def serve_worker(wait_for_prefect: Callable[[], None], on_ready: Callable[[], None]) -> None:
    home = database().home
    engine_thread.submit(warm_up, home.settings.device).result()
    engine_thread.submit(engines, home, pick_device(home.settings.device)).result()
    wait_for_prefect()
    keep_submitting(_Asking().ask, lambda: claims.forget_submissions(database()), every_seconds=0.05)
    on_ready()
    serve(run_fraction, run_dose, limit=4)  # type: ignore[misc]


class _Asking:
    def __init__(self) -> None:
        self._scan_id, self._scan_at, self._dose_at, self._looked_at = 0, 0.0, 0.0, 0.0
        self._expected: object = None
        self._preparing: Future[None] | None = None

    def ask(self) -> None:
        is_coming = time.monotonic() < self._scan_at + PATIENCE_SECONDS and claims.is_submitted(
            database(), self._scan_id
        )
        if busy.locked() or is_coming:
            time.sleep(0.1)
        elif owed := claims.take_owed(database(), most=1):
            self._scan_id, self._scan_at = owed[0], time.monotonic()
            run_fraction.delay(owed[0], uuid.uuid4().hex)
        elif not self._prepare() and time.monotonic() > self._dose_at + DOSE_AGAIN_SECONDS:
            self._dose_at = time.monotonic()
            for course_id in schedule.courses_owed(database())[:1]:
                run_dose.delay(course_id, uuid.uuid4().hex)

    def _prepare(self) -> bool:
        """Whether a plan is being made ready."""
        if self._preparing and not self._preparing.done():
            return True
        if time.monotonic() < self._looked_at + LOOK_AGAIN_SECONDS:
            return False
        self._looked_at = time.monotonic()
        if (found := expected_plan(database(), self._expected)) is None:
            return False
        self._expected, inputs, models = found
        self._preparing = engine_thread.submit(make_ready, database().home, inputs, models)
        return True
