"""The fraction and dose flows. Prefect is told a row number and nothing else."""

import threading
from concurrent.futures import ThreadPoolExecutor

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from interfraction.clinic.contouring import claims
from interfraction.clinic.contouring.run import FractionRun
from interfraction.clinic.dose_tracking import schedule
from interfraction.clinic.dose_tracking.run import work_off
from interfraction.flows.context import StoppedError, database

# One job at a time, since each uses every core or the GPU; and on one thread, which has the one team of OpenMP threads.
busy, engine_thread = threading.Lock(), ThreadPoolExecutor(1)


@task(task_run_name="{step}", cache_policy=NO_CACHE, persist_result=False)
def fraction_step(run: FractionRun, step: str) -> None:
    if not engine_thread.submit(run.attempt, step).result():
        raise StoppedError("See `interfraction status`.")


@flow(name="fraction", persist_result=False)
def fraction_flow(scan_id: int) -> None:
    if not busy.acquire(blocking=False):
        return claims.hand_back(database(), scan_id)
    try:
        if job := claims.claim(database(), scan_id):
            run = FractionRun(database(), job)
            with run.under_way():
                for step in run.steps:
                    fraction_step(run, step)
    finally:
        busy.release()
    return None


@task(name="run-fraction")
def run_fraction(scan_id: int, submission: str) -> None:
    """What a warm worker serves. Workers cache by argument, so each submission carries a word of its own."""
    if busy.locked():
        claims.hand_back(database(), scan_id)
    elif claims.is_submitted(database(), scan_id):
        fraction_flow(scan_id, return_state=True)


@flow(name="dose", persist_result=False)
def dose_flow(course_id: int) -> None:
    if busy.acquire(blocking=False):
        try:
            engine_thread.submit(work_off, database(), course_id).result()
        finally:
            busy.release()


@task(name="run-dose")
def run_dose(course_id: int, submission: str) -> None:
    """For a dose that has come late, or contours or records that have changed."""
    if not busy.locked() and course_id in schedule.courses_owed(database()):
        dose_flow(course_id, return_state=True)
