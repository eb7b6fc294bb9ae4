"""How the installation is doing."""

import shutil
from dataclasses import dataclass
from datetime import datetime

from interfraction.clinic.export.queue import in_trouble
from interfraction.db import Session, views
from interfraction.db.database import Database
from interfraction.db.models import Export, ExportState, Pull, Result, Scan, State
from interfraction.heartbeat import Heartbeat, heartbeats, parts_needed
from interfraction.settings import Home


@dataclass(frozen=True)
class Health:
    """This is the state of an installation at one moment."""

    parts: dict[str, list[Heartbeat]]  # each that is needed, with its live processes
    scans: dict[str, int]  # by state
    exports_pending: int
    last_received_at: datetime | None
    last_latency: float | None  # seconds from the latest result's last slice to its contours
    free_bytes: int
    total_bytes: int


def health_of(database: Database) -> Health:
    """Take stock of the processes, the scans, the exports and the disk."""
    home = database.home
    alive, disk = heartbeats(home), shutil.disk_usage(home.path)
    parts = {part: [heartbeat for heartbeat in alive if heartbeat.part == part] for part in parts_needed(home)}
    with database.read() as session:
        scans = dict.fromkeys(map(str, State), 0) | views.counts_by_state(session, Scan)
        exports, last = views.counts_by_state(session, Export)[ExportState.QUEUED], views.last_received_at(session)
        waits = [(r.contoured_at - r.scan.series.received_at).total_seconds() for r in views.latest(session, Result, 1)]
    return Health(parts, scans, exports, last, next(iter(waits), None), disk.free, disk.total)


def troubles(session: Session, home: Home) -> list[tuple[str, str, str | None]]:
    """Return the peer, the matter and the reason of each export and scheduled pull that is failing."""
    scheduled = [name for name, peer in home.settings.peers.items() if peer.pull]
    pulls = [pull for pull in session.every(Pull) if pull.problem and pull.peer in scheduled]
    return [
        *((e.destination, f"Export of scan {e.scan_id}, {e.state}", e.reason) for e in in_trouble(session)),
        *((p.peer, f"Pull at {p.finished_at.astimezone():%Y-%m-%d %H:%M}", p.problem) for p in pulls),
    ]
