"""Which processes an installation needs, and which are alive, on this host or another that shares the home."""

import os
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from interfraction.settings import Home

EVERY_SECONDS, DEAD_AFTER_SECONDS = 3, 15


@dataclass(frozen=True)
class Heartbeat:
    part: str
    host: str
    process: str


def parts_needed(home: Home) -> list[str]:
    peers, learning = home.settings.peers.values(), home.settings.learning
    optional = {
        "courier": any(peer.port for peer in peers),
        "trainer": learning.personal_steps > 0,
        "scheduler": any(peer.pull for peer in peers) or learning.retrain != "never",
    }
    return ["node", "prefect", "worker", "dashboard", *(name for name, wanted in optional.items() if wanted)]


def keep_heartbeat(home: Home, part: str) -> None:
    path = home.run / f"{part} {socket.gethostname()} {os.getpid()}.pulse"

    def beat() -> None:
        while True:
            with suppress(OSError):  # a full disk
                path.touch()
            time.sleep(EVERY_SECONDS)

    threading.Thread(target=beat, daemon=True).start()


def heartbeats(home: Home) -> list[Heartbeat]:
    alive = []
    for path in sorted(home.run.glob("*.pulse")):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime < DEAD_AFTER_SECONDS:
                alive.append(Heartbeat(*path.stem.split(" ")))
            else:
                path.unlink()
    return alive


def stopped_parts(home: Home, only_here: str | None = None) -> list[str]:
    alive = {pulse.part for pulse in heartbeats(home) if not only_here or pulse.host == socket.gethostname()}
    return [part for part in ([only_here] if only_here else parts_needed(home)) if part not in alive]
