"""What every flow needs."""

from functools import cache

from interfraction.db import Database
from interfraction.errors import InterfractionError
from interfraction.settings import Home


class StoppedError(InterfractionError):
    """This is all that Prefect learns of a failure. It stores messages in clear, so ours stay in the database."""


@cache
def database() -> Database:
    """Return the database of the home that the environment names."""
    return Database(Home())
