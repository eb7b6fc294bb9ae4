"""Which processes an installation needs, and which are alive, on this host or another that shares the home."""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from filelock import FileLock, Timeout

from interfraction.errors import ServiceError
from interfraction.settings import Home

EVERY_SECONDS, DEAD_AFTER_SECONDS = 3, 15


@dataclass(frozen=True)
class Heartbeat:
    """A heartbeat shows that one process of a part is alive on a host."""

    part: str
    host: str
    process: str


def parts_needed(home: Home) -> list[str]:
    """Return the parts that a home's settings call for. `courier` is the export worker."""
    peers, learning = home.settings.peers.values(), home.settings.learning
    optional = {
        "courier": any(peer.port for peer in peers),
        "trainer": learning.personal_steps > 0,
        "scheduler": any(peer.pull for peer in peers) or learning.retrain != "never",
    }
    return ["node", "prefect", "worker", "dashboard", *(name for name, wanted in optional.items() if wanted)]


def keep_heartbeat(home: Home, part: str) -> None:
    """Touch this process's heartbeat file every few seconds, from a background thread."""
    path = home.run / f"{part} {socket.gethostname()} {os.getpid()}.heartbeat"

    def beat() -> None:
        while True:
            with suppress(OSError):  # a full disk
                path.touch()
            time.sleep(EVERY_SECONDS)

    threading.Thread(target=beat, daemon=True).start()


def heartbeats(home: Home) -> list[Heartbeat]:
    """Return the live heartbeats, and delete the files of dead ones."""
    alive = []
    for path in sorted(home.run.glob("*.heartbeat")):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime < DEAD_AFTER_SECONDS:
                alive.append(Heartbeat(*path.stem.split(" ")))
            else:
                path.unlink()
    return alive


def stopped_parts(home: Home, only_here: str | None = None) -> list[str]:
    """Return the needed parts that have no heartbeat, or one named part if it has none on this host."""
    alive = {beat.part for beat in heartbeats(home) if not only_here or beat.host == socket.gethostname()}
    return [part for part in ([only_here] if only_here else parts_needed(home)) if part not in alive]


@contextmanager
def sole_user(home: Home) -> Iterator[None]:
    """Hold the lock that `up` holds, or refuse because the home is in use."""
    try:
        lock = FileLock(home.run / "up.lock").acquire(blocking=False)
    except Timeout:
        raise ServiceError(f"Interfraction is already running in {home.path}.") from None
    with lock:
        yield
