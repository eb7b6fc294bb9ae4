"""Training patient-specific models as the database calls for them."""

import shutil

from interfraction.clinic.erase import erase_patient
from interfraction.clinic.model_listing import list_models
from interfraction.clinic.review.reviewing import withdraw
from interfraction.db import JobKind
from interfraction.learning import training_jobs
from tests.kit.clinic import Clinic
from tests.kit.filling import day_of, plan_of
from tests.kit.objects import cbct_series, ct_series, rtstruct


def learn(clinic):
    while pending := clinic.due(JobKind.TRAINING):
        assert training_jobs.run_training_job(clinic.database, pending[0])
    return {model["reviews"]: model for model in list_models(clinic.database)["personal"]}


def test_a_scan_takes_the_best_model_that_is_ready_and_a_withdrawn_review_teaches_nothing(tmp_path):
    clinic, (ct, drawn) = Clinic(tmp_path / "home", learning='personal_steps = 1, preset = "tiny"'), plan_of("P", 25)

    def engine_on(day):
        clinic.take(*day_of(ct, 20 + day, day=f"2026031{day}")[0])
        return clinic.work()[-1]

    first, truth = day_of(ct, 26)
    clinic.take(*ct, drawn, *first)
    assert clinic.work()[0]["engine"].startswith("plan-only")
    assert list(models := learn(clinic)) == [0]
    clinic.take(truth, reviewed_by="Physicist")
    assert models[0]["label"] in engine_on(1)["engine"]
    assert list(models := learn(clinic)) == [0, 1]
    assert models[1]["label"] in engine_on(2)["engine"]
    withdraw(clinic.database, clinic.status()[0]["scan"])
    assert models[0]["label"] in engine_on(3)["engine"]

    assert list(learn(clinic)) == [0]
    erase_patient(clinic.database, "P", "Physicist")
    assert not [*clinic.home.patient_models.iterdir(), *clinic.home.training.rglob("*.*")]


def test_a_damaged_model_holds_no_scan(tmp_path):
    clinic, (ct, drawn) = Clinic(tmp_path / "home", learning='personal_steps = 1, preset = "tiny"'), plan_of("P", 25)
    clinic.take(*ct, drawn)
    shutil.rmtree(learn(clinic)[0]["bundle"])
    clinic.take(*day_of(ct, 26)[0])
    (scan,) = clinic.work()
    assert (scan["engine"][:9], [item["code"] for item in scan["findings"]]) == ("plan-only", ["model_unusable"])


def test_training_stands_still_while_a_scan_waits(tmp_path, monkeypatch):
    clinic, ct, waits = Clinic(tmp_path / "home"), ct_series(), []
    monkeypatch.setattr(training_jobs.time, "sleep", lambda _: waits.append(len(waits) < 2 or clinic.work()))
    training_jobs.yielding(clinic.database)("Training", 0.5)
    assert not waits
    clinic.take(*ct, rtstruct(ct), *cbct_series(ct))
    training_jobs.yielding(clinic.database)("Training", 0.5)
    assert (len(waits), clinic.states()) == (3, ["done"])
