"""One claimed run of the pipeline's stages, from the archive to the database."""

import ctypes
import logging
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch

from interfraction.clinic.contouring import claims, results
from interfraction.clinic.contouring.plans import engine_for, prepared
from interfraction.clinic.dose_tracking import schedule
from interfraction.clinic.dose_tracking.run import work_off
from interfraction.db import Database, DatabaseError
from interfraction.db.columns import now
from interfraction.db.file_store import read_archived
from interfraction.db.models import State
from interfraction.durable import sync_tree
from interfraction.errors import InputError, log_fault
from interfraction.formats.dicom.reg import read_reg
from interfraction.formats.dicom.series import read_series
from interfraction.formats.layout import DEFORMATION
from interfraction.imaging.device import on_device_or_cpu, pick_device
from interfraction.pipeline import stages
from interfraction.pipeline.outputs import write_contours, write_rest
from interfraction.pipeline.synthetic import Synthetic
from interfraction.qa.findings import Finding

logger = logging.getLogger(__name__)


class _SupersededError(Exception):
    """New data or another run has taken the scan over."""


class FractionRun:
    """Carries volumes from step to step. It is no dataclass, or Prefect would walk through every value in it."""

    _aligned: stages.Aligned
    _findings: tuple[Finding, ...]
    _contoured: stages.Contoured

    def __init__(self, database: Database, job: claims.ScanClaim) -> None:
        self.database, self.job, self._folder = database, job, database.home.results / job.ticket
        self._device = pick_device(database.home.settings.device)
        self._synthetic: Synthetic | None = None
        # The patient is waiting for the contours, so they are stored before the synthetic CT is made.
        self._steps: dict[str, Callable[[], None]] = {
            "align": self._align,
            "contour": self._contour,
            "synthesise": self._synthesise,
            "dose": self._dose,
        }
        self.steps = tuple(self._steps)

    def attempt(self, step: str) -> bool:
        """Run a step. If it does not succeed, the scan is held or failed, with the reason."""
        state, reason = State.QUEUED, None
        try:
            self._on_any_device(step)
        except _SupersededError:
            pass
        except InputError as error:
            state, reason = State.HELD, str(error)
        except Exception as error:
            log_fault(logger, f"Scan row {self.job.scan_id}", error)
            reason = f"{type(error).__name__}: {str(error)[:400]}. Run it again with `interfraction resolve --retry`."
            state = State.FAILED
        else:
            return True
        if step != self.steps[-1]:  # by then the result stands
            claims.give_up(self.database, self.job, state, reason)
            shutil.rmtree(self._folder, ignore_errors=True)
        return False

    def _on_any_device(self, step: str) -> None:
        """A scan that does not fit on the GPU is begun again on the CPU."""
        tries = iter(([step], self.steps[: self.steps.index(step) + 1]))

        def run(device: torch.device) -> None:
            self._device = device
            for name in next(tries):
                self._steps[name]()

        on_device_or_cpu(run, self._device)

    @contextmanager
    def under_way(self) -> Iterator[None]:
        """Keeps the claim alive, and gives the memory back at the end."""
        stop, database, job = threading.Event(), self.database, self.job

        def beat() -> None:
            while not stop.wait(claims.HEARTBEAT.total_seconds()):
                with suppress(DatabaseError):
                    claims.beat(database, job)

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            stop.set()
            # Prefect holds on to a run for a while, and the allocator to what a large scan needed.
            vars(self).clear()
            ctypes.CDLL(None).malloc_trim(0)

    def _require_claim(self) -> None:
        with self.database.read() as session:
            if claims.claimed(session, self.job) is None:
                raise _SupersededError

    def _align(self) -> None:
        job, home, self._synthetic = self.job, self.database.home, None
        plan = prepared(home, job.plan, self._device)
        regs = [read_reg(read_archived(home, job.reg))] if job.reg else []
        cbct = read_series(read_archived(home, digest) for digest in job.cbct)
        engine, self._findings = engine_for(home, plan, job.models)
        self._aligned = stages.align(plan, cbct, regs, job.same_patient, engine, self._require_claim)

    def _contour(self) -> None:
        aligned = self._aligned
        if aligned.engine.segmenter and aligned.engine.segmenter.takes_synthesis:
            self._synthetic = stages.synthesise(aligned)
        self._contoured = stages.contour(aligned, self._synthetic).with_findings(*self._findings)
        self._report = write_contours(aligned, self._contoured, self._folder)
        sync_tree(self._folder)
        if not results.store_contours(self.database, self.job, self._contoured, self._report):
            raise _SupersededError

    def _synthesise(self) -> None:
        contoured = self._contoured
        if self._synthetic is None:
            self._synthetic = stages.synthesise(self._aligned)
            contoured = contoured.with_findings(*self._synthetic.findings)
        report = write_rest(self._aligned, self._synthetic, contoured, self._report, self._folder)
        self._aligned.deformation.save(self._folder / DEFORMATION)
        sync_tree(self._folder)
        if self.job.doubted_until:  # it only looked complete, and nothing leaves until its sender has gone quiet
            time.sleep(max((self.job.doubted_until - now()).total_seconds(), 0))
        if not results.finish(self.database, self.job, contoured.findings, report["sct_series_uid"]):
            raise _SupersededError

    def _dose(self) -> None:
        """While more of the course is waiting, as after an import, the last scan's run does it all in order."""
        if self._synthetic and self.job.course_id in schedule.courses_owed(self.database):
            work_off(self.database, self.job.course_id, {self.job.ticket: self._synthetic.volume}, self._device)
