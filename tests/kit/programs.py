"""Running our own command and other people's programs, and waiting for them."""

import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, chdir, redirect_stderr, redirect_stdout
from io import BytesIO, TextIOWrapper
from pathlib import Path
from unittest.mock import patch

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


def interfraction(*arguments, typed=""):
    """Run the command in this process, with `typed` as its input. An uncaught exception fails the test."""
    from interfraction.cli import main  # the engine's tests also run where only torch and scipy are installed

    argv, returncode = ["interfraction", *map(str, arguments)], 0
    stdin, stdout, stderr = (TextIOWrapper(BytesIO(text.encode()), "utf-8") for text in (typed, "", ""))
    with ExitStack() as undo, redirect_stdout(stdout), redirect_stderr(stderr):
        undo.enter_context(patch.multiple(sys, argv=argv, stdin=stdin, excepthook=sys.excepthook))
        _isolate(undo)
        try:
            main()
        except SystemExit as stop:
            returncode = stop.code or 0
        if not isinstance(returncode, int):  # a message, which Python prints as it exits
            print(returncode, file=stderr)
            returncode = 1
    printed = (stream.detach().getvalue().decode() for stream in (stdout, stderr))
    return subprocess.CompletedProcess(argv, returncode, *printed)


def _isolate(undo):
    """Have `undo` put back what a command may change in its process, and close the databases that it opens."""
    from interfraction.db import Database

    def open_database(database, *arguments, opening=Database.__init__, **options):
        undo.callback(lambda: hasattr(database, "engine") and database.engine.dispose())
        opening(database, *arguments, **options)

    undo.enter_context(patch.object(Database, "__init__", open_database))
    undo.enter_context(patch.dict(os.environ))
    undo.enter_context(chdir(Path.cwd()))
    # With none of pytest's handlers, a logged warning goes to standard error, as it does for a user.
    undo.enter_context(patch.object(logging.root, "handlers", []))
    for number in (signal.SIGINT, signal.SIGTERM):
        undo.callback(_restore_handler, number, signal.getsignal(number))


def _restore_handler(number, handler):
    if signal.getsignal(number) is not handler:
        signal.signal(number, handler)


def interfraction_process(*arguments, typed=""):
    """Run the command in a process of its own. It takes seconds to start: use it only to test the process itself."""
    return subprocess.run([*COMMAND, *map(str, arguments)], input=typed, capture_output=True, text=True, timeout=300)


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
