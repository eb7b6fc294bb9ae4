"""Objects on disk: the inbox that makes receipt durable, and the archive that they move to once catalogued."""

import os
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from interfraction.durable import sync
from interfraction.settings import Home

ABANDONED_AFTER_SECONDS = 3600


def write_whole(folder: Path, name: str, content: bytes) -> Path:
    """Write a file that appears whole or not at all, and is on the disk when this returns."""
    partial, path = folder / f".{uuid.uuid4().hex}", folder / name
    try:
        partial.write_bytes(content)
        partial.replace(path)
        sync([path, folder])
    except OSError:
        partial.unlink(missing_ok=True)
        raise
    return path


def deposit(home: Home, content: bytes) -> Path:
    return write_whole(home.inbox, f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.dcm", content)


def waiting(home: Home) -> list[Path]:
    """The inbox, oldest first."""
    return sorted(home.inbox.glob("[0-9]*.dcm"))


def file_away(home: Home, deposits: Iterable[tuple[Path, str]]) -> None:
    """Link inbox files into the archive under their digests. They stay in the inbox until the catalogue has them."""
    folders = {home.archive}
    for path, digest in deposits:
        target = home.object_path(digest)
        target.parent.mkdir(exist_ok=True)
        folders.add(target.parent)
        with suppress(FileExistsError):
            os.link(path, target)
    sync(folders)


def sweep(home: Home) -> None:
    """Remove what a crash left half written, and so unacknowledged."""
    for partial in home.inbox.glob(".*"):
        if time.time() - partial.stat().st_mtime > ABANDONED_AFTER_SECONDS:
            partial.unlink()
