"""The fraction and dose flows. Prefect is told a row number and nothing else."""

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from interfraction.db import doses, work
from interfraction.flows.context import StoppedError, database
from interfraction.flows.dose_run import work_off
from interfraction.flows.fraction_run import FractionRun


@task(task_run_name="{step}", cache_policy=NO_CACHE, persist_result=False)
def fraction_step(run: FractionRun, step: str) -> None:
    if not run.attempt(step):
        raise StoppedError("See `interfraction status`.")


@flow(name="fraction", persist_result=False)
def fraction_flow(scan_id: int) -> None:
    if job := work.claim(database(), scan_id):
        run = FractionRun(database(), job)
        with run.heartbeat():
            for step in run.steps:
                fraction_step(run, step)


@task(name="run-fraction")
def run_fraction(scan_id: int, submission: str) -> None:
    """What a warm worker serves. Workers cache by argument, so each submission carries a word of its own."""
    if work.is_queued(database(), scan_id):
        fraction_flow(scan_id, return_state=True)


@flow(name="dose", persist_result=False)
def dose_flow(course_id: int) -> None:
    work_off(database(), course_id)


@task(name="run-dose")
def run_dose(course_id: int, submission: str) -> None:
    """For a dose that has come late, or contours or records that have changed."""
    if course_id in doses.courses_owed(database()):
        dose_flow(course_id, return_state=True)
