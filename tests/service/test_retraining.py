"""From review to scheduled retraining, the gate, promotion and rollback, with a real Prefect server."""

import json
from itertools import count, islice
from pathlib import Path

import httpx

from interfraction.clinic.model_listing import list_models
from interfraction.clinic.review.reviewing import approve
from interfraction.learning.retraining import is_kept_out, retrain
from interfraction.protocols import load_protocols
from tests.kit.clinic import Service
from tests.kit.filling import FAINT, contours, day_of, plan_of
from tests.kit.objects import rtstruct
from tests.kit.programs import assert_refused, eventually, interfraction

LEARNING = 'personal_steps = 0, site_steps = 300, preset = "tiny", gate_one_in = 2, gate_patients = 3'
GATED, LEARNT = (
    list(islice((f"SECRET-{k}" for k in count() if is_kept_out(f"SECRET-{k}", 2) == side), 4)) for side in (1, 0)
)


def treat(service, ct, radius, day):
    cbct, truth = day_of(ct, radius, FAINT, day)
    service.take(*cbct)
    return service.finished(cbct[0].SeriesInstanceUID), cbct, truth


def review(service, scan, edited, version=2):
    service.take(edited)
    approve(service.database, scan["scan"], "Physicist", version)


def unets(service):
    return [model for model in list_models(service.database)["site"] if model["kind"] == "unet"]


def test_reviews_train_a_model_that_is_gated_promoted_and_rolled_back_and_a_corrupted_one_is_rejected(tmp_path):
    service = Service(tmp_path / "home", learning=LEARNING)
    home, pelvis = ("--home", service.home.path), [load_protocols()["pelvis"]]
    try:
        patients = {}
        for k, patient in enumerate([*GATED[:3], *LEARNT[:3]]):
            ct, drawn = plan_of(patient, 18 - k / 10)
            service.take(*ct, drawn)
            patients[patient] = ct, *treat(service, ct, 28 - k / 5, "20260309")
        assert "The gate needs 3" in next(retrain(service.database, pelvis, print))
        for patient in (*GATED[:3], *LEARNT[:2]):
            review(service, patients[patient][1], patients[patient][3])

        # The deployment's own run is brought forward, and the services die in the middle of it.
        secret = tuple(service.home.prefect_secret().split(":"))
        with httpx.Client(base_url=f"http://127.0.0.1:{service.prefect_port}/api", auth=secret, trust_env=False) as api:
            deployment = eventually(
                lambda: (found := api.get("/deployments/name/retrain/scheduled")).is_success and found.json()
            )
            assert deployment["schedules"][0]["schedule"]["cron"] == "0 1 * * 6"
            api.post(f"/deployments/{deployment['id']}/create_flow_run", json={}).raise_for_status()
        eventually(lambda: list(service.home.training.glob("site/*/cases/*")), 180)
        service.stop()
        assert [model["state"] for model in unets(service)] == ["training"]
        service.start()
        eventually(
            lambda: [m["state"] != "training" for m in list_models(service.database)["site"]] == [True, True], 400
        )
        good, cyclegan = list_models(service.database)["site"]
        assert (cyclegan["state"] in ("proposed", "rejected"), len(cyclegan["gate"])) == (True, 3)
        assert (good["state"], good["in_use"], good["gate"][0]["outcome"]) == ("proposed", False, "better"), good
        data = json.loads((Path(good["bundle"]) / "manifest.json").read_text())["data"]
        assert (data["patients"], data["cbct"], data["ct"]) == (3, 2, 3)  # no gate patient, and no unreviewed scan
        eventually(lambda: "Nothing is new" in next(retrain(service.database, pelvis, print)))

        assert interfraction("models", good["model"], "--promote", "--by", "Physicist", *home).returncode == 0
        ct, drawn = plan_of(LEARNT[3])
        service.take(*ct, drawn)
        scan = treat(service, ct, 28, "20260310")[0]
        assert (good["label"] in scan["engine"], scan["organs"]["Bladder"]["volume_cc"] > 75) == (True, True)
        assert "plan-only" in treat(service, patients[LEARNT[0]][0], 28, "20260310")[0]["engine"]  # its course goes on

        for patient in LEARNT[:2]:
            _, old, cbct, _ = patients[patient]
            drawn = contours(27)
            review(service, old, rtstruct(cbct, drawn | {"Bladder": drawn["Rectum"], "Rectum": drawn["Bladder"]}), 3)
        assert "is rejected" in next(retrain(service.database, pelvis, lambda *_: None))
        bad = unets(service)[-1]
        assert (bad["gate"][0]["measure"], bad["gate"][0]["mean_gain"] < -0.05) == ("Bladder", True)
        assert_refused(interfraction("models", bad["model"], "--promote", *home), "only one that passed the gate")

        assert "none is in use" in interfraction("models", "--rollback", "pelvis", *home).stdout
        assert "plan-only" in treat(service, ct, 29, "20260311")[0]["engine"]
    finally:
        service.stop()
    files = [path for folder in (service.home.run, service.home.logs) for path in folder.rglob("*") if path.is_file()]
    assert not [path for path in files if b"SECRET-" in path.read_bytes()]


def test_a_plan_that_arrives_gets_its_model_and_the_next_scan_uses_it(tmp_path):
    service = Service(tmp_path / "home", learning='personal_steps = 5, preset = "tiny", retrain = "never"')
    try:
        ct, drawn = plan_of("P", 25)
        service.receive([*ct, drawn])
        label = eventually(
            lambda: [model["label"] for model in list_models(service.database)["personal"] if model["label"]]
        )[0]
        assert treat(service, ct, 26, "20260309")[0]["engine"].startswith(f"hybrid+{label}")
    finally:
        service.stop()
