"""Start every benchmark, to catch a broken import or call. What this prints is no measurement.

Each module of this package is imported. Its `main`, if it has one, parses `--help`. Its `trial`, if it has one, is
given an empty folder, and runs the benchmark's own code on a tiny input.
"""

import io
import multiprocessing
import os
import pkgutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

import benchmarks


def start(name):
    module = import_module(name)
    if hasattr(module, "main"):
        sys.argv = [name, "--help"]
        try:
            with redirect_stdout(io.StringIO()):
                module.main()
        except SystemExit as stop:
            assert stop.code == 0, stop.code
        else:
            raise AssertionError(f"{name} does not parse its arguments.")
    if hasattr(module, "trial"):
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
            os.environ["INTERFRACTION_HOME"] = str(Path(folder) / "default-home")
            module.trial(Path(folder))


def start_all():
    names = [item.name for item in pkgutil.iter_modules(benchmarks.__path__, "benchmarks.")]
    names = [f"benchmarks.{name}" for name in sys.argv[1:]] or [name for name in names if name != "benchmarks.start"]
    modules = [import_module(name) for name in names]  # once, for every process to inherit
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        outcomes = [pool.submit(start, name) for name in names]
        for module, outcome in zip(modules, outcomes, strict=True):
            outcome.result()
            print(f"{module.__name__}: {'ran on a tiny input' if hasattr(module, 'trial') else 'started'}", flush=True)


if __name__ == "__main__":
    start_all()
