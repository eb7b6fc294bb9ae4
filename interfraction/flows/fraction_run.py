"""One claimed run of the pipeline's stages, from the archive to the database."""

import logging
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import torch

from interfraction.db import Database, DatabaseError, doses, work
from interfraction.db.models import State
from interfraction.db.results import store_result
from interfraction.dicom.reg import read_reg
from interfraction.dicom.series import read_series
from interfraction.dicom_node.archive import read_archived
from interfraction.durable import sync_tree
from interfraction.errors import InputError, log_fault
from interfraction.flows.dose_run import work_off
from interfraction.flows.plans import prepared
from interfraction.imaging.device import pick_device
from interfraction.pipeline import stages
from interfraction.pipeline.engines import Engine, Method, engine_of, site_engines
from interfraction.pipeline.hybrid import shapes_to_carry
from interfraction.pipeline.layout import DEFORMATION
from interfraction.pipeline.outputs import write_result
from interfraction.pipeline.synthetic import Synthetic
from interfraction.qa.findings import Finding, Severity
from interfraction.settings import Home

logger = logging.getLogger(__name__)


class FractionRun:
    """Carries volumes from step to step. It is no dataclass, or Prefect would walk through every value in it."""

    _aligned: stages.Aligned
    _findings: tuple[Finding, ...]
    _synthetic: Synthetic
    _contoured: stages.Contoured

    def __init__(self, database: Database, job: work.Job) -> None:
        self.database, self.job = database, job
        self._steps: dict[str, Callable[[], None]] = {
            "align": self._align,
            "synthesise": self._synthesise,
            "contour": self._contour,
            "store": self._store,
            "dose": self._dose,
        }
        self.steps = tuple(self._steps)

    def attempt(self, step: str) -> bool:
        """Run a step. If it does not succeed, the scan is held or failed, with the reason."""
        try:
            self._steps[step]()
        except InputError as error:
            work.give_up(self.database, self.job, State.HELD, str(error))
        except Exception as error:
            log_fault(logger, f"Scan row {self.job.scan_id}", error)
            reason = f"{type(error).__name__}: {str(error)[:400]}. Run it again with `interfraction resolve --retry`."
            work.give_up(self.database, self.job, State.FAILED, reason)
        else:
            return True
        return False

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        stop = threading.Event()

        def beat() -> None:
            while not stop.wait(work.HEARTBEAT.total_seconds()):
                with suppress(DatabaseError):
                    work.beat(self.database, self.job)

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _align(self) -> None:
        job, home = self.job, self.database.home
        plan = prepared(home, job.plan)
        regs = [read_reg(read_archived(home, job.reg))] if job.reg else []
        cbct = read_series(read_archived(home, digest) for digest in job.cbct)
        engine, self._findings = engines(home).get(plan.protocol.site), ()
        if engine is None:
            try:
                engine = _hybrid(job.models, plan.device)
                shapes_to_carry(plan, engine.advisers)
            except InputError as error:  # a scan never waits for a model
                message = f"The plan alone was used. {error}"
                engine, self._findings = stages.PLAN_ONLY, (Finding("model_unusable", Severity.WARNING, message),)
        self._aligned = stages.align(plan, cbct, regs, job.same_patient, engine)

    def _synthesise(self) -> None:
        self._synthetic = stages.synthesise(self._aligned)

    def _contour(self) -> None:
        contoured = stages.contour(self._aligned, self._synthetic)
        findings = sorted((*contoured.findings, *self._findings), key=lambda finding: -finding.severity)
        self._contoured = replace(contoured, findings=tuple(findings))

    def _store(self) -> None:
        folder = self.database.home.results / self.job.ticket
        try:
            report = write_result(self._aligned, self._synthetic, self._contoured, folder)
            self._aligned.deformation.save(folder / DEFORMATION)
            sync_tree(folder)
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        if not store_result(self.database, self.job, self._contoured, report):
            shutil.rmtree(folder, ignore_errors=True)

    def _dose(self) -> None:
        """While more of the course is waiting, as after an import, the last scan's run does it all in order."""
        if self.job.course_id in doses.courses_owed(self.database):
            work_off(self.database, self.job.course_id, {self.job.ticket: self._synthetic.volume})


@lru_cache(maxsize=1)
def engines(home: Home) -> dict[str, Engine]:
    return site_engines(home, pick_device(home.settings.device))


@lru_cache(maxsize=2)
def _hybrid(models: tuple[Path, ...], device: torch.device) -> Engine:
    return engine_of(Method.DEFORMABLE, models, device, hybrid=True)
