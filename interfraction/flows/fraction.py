"""These are the fraction and dose flows. Prefect is told a row number and nothing else."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from prefect import Flow, flow, task
from prefect.cache_policies import NO_CACHE

from interfraction.clinic.contouring.claims import claim_scan
from interfraction.clinic.contouring.run import FractionRun
from interfraction.clinic.dose_tracking.run import track_dose
from interfraction.db import JobKind, jobs
from interfraction.flows.context import StoppedError, database

# One job at a time, since each uses every core or the GPU; and on one thread, which has the one team of OpenMP threads.
busy, engine_thread = threading.Lock(), ThreadPoolExecutor(1)


@contextmanager
def _if_free(kind: JobKind, subject_id: int) -> Iterator[bool]:
    """A worker that is busy hands the job back. One that is not is free again before Prefect has closed the flow."""
    if not (is_free := busy.acquire(blocking=False)):
        jobs.hand_back(database(), kind, subject_id)
    try:
        yield is_free
    finally:
        if is_free:
            busy.release()


@task(task_run_name="{step}", cache_policy=NO_CACHE, persist_result=False)
def fraction_step(run: FractionRun, step: str) -> None:
    """Run one step of a scan on the engine's thread."""
    if not engine_thread.submit(run.attempt, step).result():
        raise StoppedError("See `interfraction status`.")


@flow(name="fraction", persist_result=False)
def fraction_flow(scan_id: int) -> None:
    """Align and contour a scan, make its synthetic CT, and bring its course's dose up to date."""
    with _if_free(JobKind.SCAN, scan_id) as is_free:
        if is_free and (claim := claim_scan(database(), scan_id)):
            run = FractionRun(database(), claim)
            with run.under_way():
                for step in run.steps:
                    fraction_step(run, step)


@flow(name="dose", persist_result=False)
def dose_flow(course_id: int) -> None:
    """Calculate a course's pending doses, as when its RT Dose has come late or its contours have changed."""
    with _if_free(JobKind.DOSE, course_id) as is_free:
        if is_free:
            engine_thread.submit(track_dose, database(), course_id).result()


@task(name="run-fraction")
def run_fraction(scan_id: int, submission: str) -> None:
    """Start the fraction flow in a warm worker."""
    _start(fraction_flow, JobKind.SCAN, scan_id)


@task(name="run-dose")
def run_dose(course_id: int, submission: str) -> None:
    """Start the dose flow in a warm worker."""
    _start(dose_flow, JobKind.DOSE, course_id)


def _start(job_flow: Flow[[int], None], kind: JobKind, subject_id: int) -> None:
    if busy.locked():
        jobs.hand_back(database(), kind, subject_id)
    elif jobs.is_submitted(database(), kind, subject_id):
        job_flow(subject_id, return_state=True)
