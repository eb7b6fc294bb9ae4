"""The node's background work: emptying the inbox, and settling patients when they are due."""

import logging
import threading
import time
from datetime import UTC, datetime, timedelta

from filelock import FileLock

from interfraction.clinic.intake.catalogue import enter, reread_outdated
from interfraction.clinic.intake.describe import describe
from interfraction.clinic.linking import reconcile
from interfraction.db import Database, catalogue
from interfraction.db.columns import now
from interfraction.db.file_store import sweep, waiting, waiting_span
from interfraction.db.models import Patient
from interfraction.errors import log_fault
from interfraction.protocols import load_protocols

logger = logging.getLogger(__name__)

TICK_SECONDS = 0.05
BATCH, BATCH_BYTES = 100, 100 * 2**20
LONGEST_DEFERRAL_SECONDS = 2.0
RETRY_AFTER = timedelta(seconds=30)


def empty_inbox(database: Database) -> None:
    """Catalogue all that has been received so far. Any process may."""
    with FileLock(database.home.run / "inbox.lock"):
        batch, size = [], 0
        for path in waiting(database.home):
            content = path.read_bytes()
            batch.append((path, describe(content)))
            size += len(content)
            if len(batch) == BATCH or size > BATCH_BYTES:
                enter(database, batch)
                batch, size = [], 0
        if batch:
            enter(database, batch)


class Indexer:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.protocols = list(load_protocols(database.home.protocols).values())

    def run(self, stop: threading.Event) -> None:
        sweep(self.database.home)
        reread_outdated(self.database)
        with self.database.write() as session:
            catalogue.look_again_at_held(session)
        while not stop.wait(TICK_SECONDS):
            try:
                self.tick()
            except Exception as error:  # the disk or the database is in trouble; the inbox keeps everything
                log_fault(logger, "Cataloguing", error)
                stop.wait(2)

    def tick(self) -> None:
        if span := waiting_span(self.database.home):
            oldest, newest = (time.time() - moment for moment in span)
            # In batches: decoding beside a fast sender would slow it.
            if 0 <= newest < TICK_SECONDS and oldest < LONGEST_DEFERRAL_SECONDS:
                return
            empty_inbox(self.database)
        # Silence counts only up to what has been catalogued: later slices may be waiting in the inbox.
        later = waiting_span(self.database.home)
        moment = datetime.fromtimestamp(later[0], UTC) if later else now()
        with self.database.read() as session:
            due = catalogue.patients_due(session, now())
        for patient_id in due:
            self._reconcile(patient_id, moment)

    def _reconcile(self, patient_id: int, moment: datetime) -> None:
        try:
            reconcile(self.database, patient_id, self.protocols, moment)
        except Exception as error:  # one patient's data must not stop the others
            log_fault(logger, f"Linking patient row {patient_id}", error)
            with self.database.write() as session:
                session.get_one(Patient, patient_id).reconcile_at = now() + RETRY_AFTER
