"""Flows that run by the clock, as Prefect deployments."""

import logging
from collections.abc import Callable
from typing import Any

from prefect import flow, get_client, serve
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType
from tzlocal import get_localzone_name

from interfraction.db.pulls import note_pull
from interfraction.dicom_node.pulling import pull_on_treatment
from interfraction.errors import log_fault
from interfraction.flows.context import StoppedError, database

logger = logging.getLogger(__name__)


@flow(name="pull", persist_result=False)
def pull_flow(peer: str) -> None:
    try:
        succeeded = not pull_on_treatment(database(), peer).problems
    except Exception as error:  # Prefect would store its message
        log_fault(logger, f"Pulling from {peer}", error)
        note_pull(database(), peer, 0, f"{type(error).__name__}; see the scheduler's log.")
        succeeded = False
    if not succeeded:
        raise StoppedError("See `interfraction status`.")


def serve_schedules(on_ready: Callable[[], None]) -> None:
    with get_client(sync_client=True) as client:
        # Settings may have changed, and runs that were missed need no catching up one by one.
        for old in client.read_deployments():
            client.delete_deployment(old.id)
    deployments: list[Any] = [
        pull_flow.to_deployment(
            name,
            schedule=Cron(peer.pull, timezone=get_localzone_name()),
            parameters={"peer": name},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        for name, peer in database().home.settings.peers.items()
        if peer.pull
    ]
    on_ready()
    serve(*deployments, print_starting_message=False, limit=1)
