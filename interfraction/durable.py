"""These functions make files survive a power cut."""

import os
from collections.abc import Iterable
from pathlib import Path


def sync(paths: Iterable[Path]) -> None:
    """Flush files, and folders for the names in them, to the disk."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def sync_tree(folder: Path) -> None:
    """Flush a folder, everything below it, and its own name in its parent."""
    sync([*folder.rglob("*"), folder, folder.parent])
