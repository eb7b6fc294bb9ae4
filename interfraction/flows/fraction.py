"""The fraction flow. Prefect is told a scan's row number and nothing else."""

import logging
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from pydicom import Dataset

from interfraction.db import Database, DatabaseError, work
from interfraction.db.models import State
from interfraction.db.results import store_result
from interfraction.dicom.files import parse, require_whole
from interfraction.dicom.reg import read_reg
from interfraction.dicom.rtstruct import read_rtstruct
from interfraction.dicom.series import read_series
from interfraction.durable import sync_tree
from interfraction.errors import InputError, InterfractionError, log_fault
from interfraction.imaging.device import pick_device
from interfraction.pipeline import stages
from interfraction.pipeline.outputs import write_result
from interfraction.pipeline.plan import Plan, prepare_plan
from interfraction.protocols import load_protocols
from interfraction.settings import Home

logger = logging.getLogger(__name__)


class StageStoppedError(InterfractionError):
    """All that Prefect learns of a failure: it stores messages in clear, and the true one is in our database."""


@cache
def database() -> Database:
    """The worker's database, in the home that its environment names."""
    return Database(Home())


def _archived(digest: str) -> Dataset:
    return require_whole(parse(database().home.object_path(digest).read_bytes()))


@lru_cache(maxsize=2)
def _plan(ct: tuple[str, ...], structure_set: str, choices: tuple[tuple[str, str], ...]) -> Plan:
    home = database().home
    series, rtstruct = read_series(map(_archived, ct)), read_rtstruct(_archived(structure_set))
    protocols = load_protocols(home.protocols).values()
    return prepare_plan(series, rtstruct, protocols, pick_device(home.settings.device), dict(choices))


class _Run:
    """Carries volumes between tasks. It is opaque, or Prefect would walk through every value in it."""

    aligned: stages.Aligned
    contoured: stages.Contoured

    def __init__(self, job: work.Job) -> None:
        self.job = job

    def align(self) -> None:
        job = self.job
        plan = _plan(job.ct, job.structure_set, tuple(job.organ_choices.items()))
        regs = [read_reg(_archived(job.reg))] if job.reg else []
        self.aligned = stages.align(plan, read_series(map(_archived, job.cbct)), regs)

    def contour(self) -> None:
        self.contoured = stages.contour(self.aligned)

    def store(self) -> None:
        folder, stored = database().home.results / self.job.ticket, False
        try:
            report = write_result(self.aligned, self.contoured, folder)
            sync_tree(folder)
            stored = store_result(database(), self.job, self.contoured, report)
        finally:
            if not stored:
                shutil.rmtree(folder, ignore_errors=True)


@task(cache_policy=NO_CACHE, persist_result=False)
def _stage(run: _Run, step: Callable[[_Run], None]) -> None:
    try:
        step(run)
        return
    except InputError as error:
        work.give_up(database(), run.job, State.HELD, str(error))
    except Exception as error:
        log_fault(logger, f"Scan row {run.job.scan_id}", error)
        work.give_up(database(), run.job, State.FAILED, f"{type(error).__name__}: {error}"[:500])
    raise StageStoppedError("See `interfraction status`.")


@flow(name="fraction", persist_result=False)
def fraction_flow(scan_id: int) -> None:
    job = work.claim(database(), scan_id)
    if job is None:
        return
    run = _Run(job)
    with _heartbeat(job):
        for name, step in (("align", _Run.align), ("contour", _Run.contour), ("synthesise and store", _Run.store)):
            _stage.with_options(name=name)(run, step)


@task(name="run-fraction")
def run_fraction(scan_id: int, submission: str) -> None:
    """What a warm worker serves. Workers cache by argument, so each submission carries a word of its own."""
    if work.is_queued(database(), scan_id):
        fraction_flow(scan_id, return_state=True)


@contextmanager
def _heartbeat(job: work.Job) -> Iterator[None]:
    stop = threading.Event()

    def beat() -> None:
        while not stop.wait(work.HEARTBEAT.total_seconds()):
            with suppress(DatabaseError):
                work.beat(database(), job)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        stop.set()
