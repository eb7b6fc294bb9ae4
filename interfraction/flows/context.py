"""What every flow needs."""

from functools import cache

from interfraction.db import Database
from interfraction.errors import InterfractionError
from interfraction.settings import Home


class StoppedError(InterfractionError):
    """All that Prefect learns of a failure: it stores messages in clear, so the true one stays in our database."""


@cache
def database() -> Database:
    """The database of the home that the environment names."""
    return Database(Home())
