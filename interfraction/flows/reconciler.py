"""Handing Prefect whatever the database says is owed."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from interfraction.db import DatabaseError
from interfraction.errors import log_fault

logger = logging.getLogger(__name__)


def keep_submitting(submit: Callable[[], None], forget: Callable[[], None], every_seconds: float) -> None:
    """In the background. `forget` is called at the start and after a failure, so that all is submitted again."""

    def run() -> None:
        while True:
            time.sleep(every_seconds)
            try:
                submit()
            except Exception as error:  # Prefect is down; the work stays owed
                log_fault(logger, "Submitting to Prefect", error)
                time.sleep(2)
                with suppress(DatabaseError):
                    forget()

    forget()
    threading.Thread(target=run, daemon=True).start()
