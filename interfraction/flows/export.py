"""The export flow, and the worker that serves it apart from scans, so that a slow peer delays none of them."""

import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable

from prefect import flow, task
from prefect.task_worker import serve

from interfraction.clinic.export import queue
from interfraction.clinic.export.sending import deliver_due
from interfraction.flows.context import StoppedError, database
from interfraction.flows.reconciler import keep_submitting

SUBMIT_AGAIN_SECONDS = 5
_lines: dict[str, threading.Lock] = defaultdict(threading.Lock)  # one association to a peer at a time


@flow(name="export", persist_result=False)
def export_flow(peer: str) -> None:
    if not deliver_due(database(), peer):
        raise StoppedError("See `interfraction status`.")


@task(name="run-export")
def run_export(peer: str, submission: str) -> None:
    if _lines[peer].acquire(blocking=False):
        try:
            export_flow(peer, return_state=True)
        finally:
            _lines[peer].release()


def serve_exports(on_ready: Callable[[], None]) -> None:
    again_at: dict[str, float] = {}

    def submit() -> None:
        for peer in queue.peers_owed(database()):
            if time.monotonic() > again_at.get(peer, 0) and not _lines[peer].locked():
                again_at[peer] = time.monotonic() + SUBMIT_AGAIN_SECONDS
                run_export.delay(peer, uuid.uuid4().hex)

    keep_submitting(submit, again_at.clear, every_seconds=0.5)
    on_ready()
    serve(run_export, limit=len(database().home.settings.peers) + 1)
