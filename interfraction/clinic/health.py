"""How the installation is doing."""

import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import func, select

from interfraction.db import Session
from interfraction.db.database import Database
from interfraction.db.models import Export, ExportState, Result, Scan, Series, State
from interfraction.heartbeat import Heartbeat, heartbeats, parts_needed


@dataclass(frozen=True)
class Health:
    parts: dict[str, list[Heartbeat]]  # each that is needed, with its live processes
    scans: Counter[str]  # by state
    exports_pending: int
    last_received_at: datetime | None
    last_latency: float | None  # seconds from the latest result's last slice to its contours
    free_bytes: int
    total_bytes: int


def health_of(database: Database) -> Health:
    home = database.home
    alive, disk = heartbeats(home), shutil.disk_usage(home.path)
    with database.read() as session:
        scans = Counter(
            dict.fromkeys(map(str, State), 0)
            | dict(session.execute(select(Scan.state, func.count()).group_by(Scan.state)).all())
        )
        owed = session.scalar(select(func.count()).where(Export.state == ExportState.QUEUED)) or 0
        last = session.scalar(select(func.max(Series.received_at)))
        times = select(Result.contoured_at, Series.received_at).select_from(Result).join(Scan).join(Series)
        latest = session.execute(times.order_by(Result.id.desc()).limit(1)).first()
    latency = (latest[0] - latest[1]).total_seconds() if latest else None
    parts = {part: [pulse for pulse in alive if pulse.part == part] for part in parts_needed(home)}
    return Health(parts, scans, owed, last, latency, disk.free, disk.total)


def latest_deliveries(session: Session, most: int) -> Sequence[Export]:
    return session.scalars(select(Export).order_by(Export.id.desc()).limit(most)).all()
