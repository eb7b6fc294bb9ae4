"""A PostgreSQL server of the tests' own."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.kit.programs import free_port, program


@contextmanager
def postgresql():
    """Yields a function that makes an empty database and returns its URL."""
    binaries = Path(program("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))).resolve().parent
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def call(name, *arguments):
            subprocess.run([binaries / name, *arguments], user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        def create():
            name = f"test{os.urandom(4).hex()}"
            call("createdb", "-h", "127.0.0.1", "-p", port, "-U", "test", name)
            return f"postgresql+psycopg://test@127.0.0.1:{port}/{name}"

        port = str(free_port())
        call("initdb", "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync")
        call("pg_ctl", "start", "-D", "data", "-l", "log", "-o", f"-p {port} -h 127.0.0.1 -k {folder}")
        try:
            yield create
        finally:
            call("pg_ctl", "stop", "-D", "data", "-m", "immediate")
