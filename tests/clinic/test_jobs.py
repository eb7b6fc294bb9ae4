"""Scans, doses, exports and training share one jobs table and one lease."""

import time
from datetime import timedelta

import pytest

from interfraction.clinic.contouring import claims
from interfraction.clinic.contouring.run import FractionRun
from interfraction.clinic.dose_tracking.run import track_dose
from interfraction.db import JobKind, jobs
from interfraction.errors import ServiceError
from tests.kit.coarse import Case, cbct_series
from tests.kit.objects import rtdose, rtplan
from tests.kit.programs import eventually
from tests.kit.rows import all_rows

pytestmark = pytest.mark.usefixtures("no_deformation")


@pytest.fixture
def queued(clinic):
    case = Case()
    clinic.take(*case.plan_objects, *case.cbct)
    return clinic


def test_a_job_is_leased_to_one_run_and_one_that_lost_it_stores_nothing(queued):
    stalled = FractionRun(queued.database, claims.claim_scan(queued.database, 1))
    assert (claims.claim_scan(queued.database, 1), jobs.take_due(queued.database, JobKind.SCAN)) == (None, [])
    with queued.database.write() as session:
        jobs.held(session, stalled.claim.ticket).due_at -= jobs.LEASE
    finished = queued.work()
    assert not all(map(stalled.attempt, stalled.steps))
    assert (queued.status(), len(list(queued.home.results.iterdir()))) == (finished, 1)
    assert (finished[0]["state"], all_rows(queued)["jobs"]) == ("done", [])


def test_a_lease_is_renewed_only_while_its_run_lives(queued, monkeypatch):
    monkeypatch.setattr(jobs, "RENEW_EVERY", timedelta(milliseconds=10))

    def due_at():
        return all_rows(queued)["jobs"][0]["due_at"]

    ticket, first = claims.claim_scan(queued.database, 1).ticket, due_at()
    with jobs.renewing(queued.database, ticket):
        eventually(lambda: due_at() > first, seconds=20)
    eventually(lambda: due_at() == (time.sleep(0.2) or due_at()), seconds=20)


def test_a_scan_that_keeps_killing_its_worker_fails(queued, monkeypatch):
    monkeypatch.setattr(jobs, "LEASE", timedelta(0))
    runs = list(iter(lambda: claims.claim_scan(queued.database, 1), None))
    (scan,) = queued.status()
    assert (len(runs), scan["state"], "died 10 times" in scan["reason"]) == (10, "failed", True)
    assert queued.due(JobKind.SCAN) == []


def test_a_lost_submission_is_made_again(queued, monkeypatch):
    assert [jobs.take_due(queued.database, JobKind.SCAN) for _ in range(2)] == [[1], []]
    monkeypatch.setattr(jobs, "SUBMIT_AGAIN_AFTER", timedelta(0))
    assert jobs.take_due(queued.database, JobKind.SCAN) == [1]


def test_a_dose_waits_for_its_courses_scan_even_one_that_fails_and_a_lost_sum_is_made_again(clinic):
    case = Case()
    plan = rtplan(case.rs)
    clinic.take(*case.plan_objects, plan, *case.cbct)
    clinic.work()
    clinic.take(rtdose(case.ct, plan), *cbct_series(case.ct, day="20260310"))
    assert (clinic.status()[0]["dose"]["is_owed"], clinic.due(JobKind.DOSE)) == (True, [])
    claim = claims.claim_scan(clinic.database, 2)
    claims.give_up(clinic.database, claim, "failed", ServiceError("It broke."))
    assert clinic.due(JobKind.DOSE) == [1]
    track_dose(clinic.database, 1)
    (lost,) = clinic.home.results.glob("*/dose-*.npz")
    lost.unlink()
    clinic.take(*cbct_series(case.ct, day="20260311"))
    assert [scan["dose"] and scan["dose"]["is_owed"] for scan in clinic.work()] == [False, None, False]
    assert [row["record"]["delivered"] for row in all_rows(clinic)["daily_doses"]] == [2, 3]
    assert (len(list(clinic.home.results.glob("*/dose-*.npz"))), all_rows(clinic)["jobs"]) == (2, [])
