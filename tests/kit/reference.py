"""Public patient data and an independent scorer, kept outside the repository: see docs/testing.md."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import platformdirs

FOLDER = Path(os.environ.get("INTERFRACTION_REFERENCE", Path(__file__).parents[3] / "shared"))
PELVIC_DAYS = ("pelvis-a/fx1", "pelvis-a/fx2", "pelvis-a/fx3", "pelvis-b/fx1", "pelvis-b/fx2")


def unpacked(name):
    """A folder from the reference archives, or None if they are absent."""
    archive = FOLDER / "data" / f"{name.split('/')[0]}.tar.xz"
    if not archive.exists():
        return None
    cache = platformdirs.user_cache_path("interfraction") / f"{archive.name}-{archive.stat().st_size}"
    if not (cache / "complete").exists():
        with tarfile.open(archive) as tar:
            tar.extractall(cache, filter="data")
        (cache / "complete").touch()
    return cache / name


def tool(name, *arguments):
    command = [sys.executable, FOLDER / "tools" / name, *arguments]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
