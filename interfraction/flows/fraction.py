"""The fraction flow. Prefect is told a scan's row number and nothing else."""

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from interfraction.db import work
from interfraction.flows.context import StoppedError, database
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
