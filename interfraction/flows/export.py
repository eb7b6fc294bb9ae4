"""The export flow, and the worker that serves it apart from scans, so that a slow peer delays none of them."""

import threading
from collections import defaultdict
from collections.abc import Callable

from prefect import flow, task
from prefect.task_worker import serve

from interfraction.clinic.export.queue import peers_due
from interfraction.clinic.export.sending import send_due
from interfraction.db import JobKind
from interfraction.flows.context import StoppedError, database
from interfraction.flows.dispatch import keep_dispatching, submit

_associations: dict[str, threading.Lock] = defaultdict(threading.Lock)  # one to a peer at a time


@flow(name="export", persist_result=False)
def export_flow(peer: str) -> None:
    """Send the exports that are due to one peer."""
    if not send_due(database(), peer):
        raise StoppedError("See `interfraction status`.")


@task(name="run-export")
def run_export(peer: str, submission: str) -> None:
    """Start the export flow, unless that peer is already being sent to."""
    if _associations[peer].acquire(blocking=False):
        try:
            export_flow(peer, return_state=True)
        finally:
            _associations[peer].release()


def serve_exports(on_ready: Callable[[], None]) -> None:
    """Run the export worker until it is killed."""

    def dispatch() -> None:
        for peer in peers_due(database()):
            if not _associations[peer].locked():  # a run under way takes all that is due to its peer
                submit(run_export, peer)

    keep_dispatching(dispatch, [JobKind.EXPORT], every_seconds=0.5)
    on_ready()
    serve(run_export, limit=len(database().home.settings.peers) + 1)
