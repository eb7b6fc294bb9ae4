"""What the dashboard's process holds for all its pages and routes."""

from functools import cache
from pathlib import Path

from interfraction.db import Database
from interfraction.protocols import Protocol, load_protocols
from interfraction.settings import Home


@cache
def database() -> Database:
    return Database(Home())


def protocols() -> list[Protocol]:
    return list(load_protocols(database().home.protocols).values())


def cookie_name() -> str:
    """Browsers share cookies between the ports of a host."""
    return f"interfraction-{database().home.settings.dashboard.port}"


@cache
def asset(name: str) -> str:
    return (Path(__file__).with_name("assets") / name).read_text("utf-8")
