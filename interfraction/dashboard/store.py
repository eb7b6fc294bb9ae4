"""What the dashboard's process holds for all its pages and routes."""

from functools import cache
from pathlib import Path

from interfraction.clinic.lookup import protocols_of
from interfraction.db import Database
from interfraction.protocols import Protocol
from interfraction.settings import Home


@cache
def database() -> Database:
    """Return the database of the home that the environment names."""
    return Database(Home())


def protocols() -> list[Protocol]:
    """Return the protocols, as their files now read."""
    return protocols_of(database().home)


def cookie_name() -> str:
    """Return the sign-in cookie's name. It has the port in it, since browsers share cookies between ports."""
    return f"interfraction-{database().home.settings.dashboard.port}"


@cache
def asset(name: str) -> str:
    """Return the text of a script, style sheet or template."""
    return (Path(__file__).with_name("assets") / name).read_text("utf-8")
