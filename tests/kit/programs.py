"""Other people's programs, and the reference data."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-m", "interfraction"]


def program(name, *also_in):
    """A program from the system. pynetdicom's own `storescu` hides dcmtk's in a virtual environment."""
    folders = [
        folder for folder in os.get_exec_path() if not (Path(folder) / "python3").exists() or folder == "/usr/bin"
    ]
    found = shutil.which(name, path=os.pathsep.join([*folders, "/usr/sbin", *map(str, also_in)]))
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed; .ci/run lists the packages")
    return found


def run(name, *arguments, check=True):
    command = [program(name), *map(str, arguments)]
    return subprocess.run(
        command, check=check, capture_output=True, text=True, env=os.environ | {"TCP_NODELAY": "1"}, timeout=120
    )


def storescu(port, *paths, options=(), check=True):
    return run("storescu", "-aec", "INTERFRACTION", "+sd", "+r", *options, "127.0.0.1", port, *paths, check=check)


def dciodvfy_errors(path, kind):
    verdict = run("dciodvfy", path, check=False).stderr
    assert kind in verdict
    return [line for line in verdict.splitlines() if "Error" in line]


def assert_refused(outcome, words):
    assert outcome.returncode != 0
    assert words in outcome.stderr
    assert "Traceback" not in outcome.stderr


def interfraction(*arguments):
    return subprocess.run([*COMMAND, *map(str, arguments)], input="", capture_output=True, text=True, timeout=300)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(condition, seconds=90):
    deadline, pause = time.monotonic() + seconds, 0.05
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause := min(1.3 * pause, 0.6))  # asking often would take the processor from what is awaited
    return value
