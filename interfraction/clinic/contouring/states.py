"""A scan moves between its states here."""

from datetime import datetime, timedelta

from interfraction.db import JobKind
from interfraction.db.models import Job, Scan, State
from interfraction.errors import InterfractionError

ON_THE_COUCH = timedelta(hours=2)


def move_scan(scan: Scan, state: State, error: InterfractionError | None = None) -> None:
    """Change a scan's state, which voids any run under way. A patient on the couch is queued before history."""
    scan.state, scan.reason, scan.remedy = state, error.reason if error else None, error.remedy if error else None
    is_on_couch = (scan.series.acquired_at or datetime.min) > datetime.now() - ON_THE_COUCH
    scan.job = Job(kind=JobKind.SCAN, priority=int(is_on_couch)) if state == State.QUEUED else None
