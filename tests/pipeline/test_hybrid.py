"""A personal model, how it steers the deformation, and the confidence of what comes out."""

import json
import shutil
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from interfraction.clinic import patient_models
from interfraction.clinic.contouring import claims
from interfraction.clinic.erase import erase_patient
from interfraction.clinic.model_listing import listing
from interfraction.clinic.review.reviewing import withdraw
from interfraction.errors import InputError
from interfraction.formats.folders import Folder
from interfraction.imaging.deformation import Deformation
from interfraction.imaging.grid import Grid
from interfraction.imaging.resample import lattice, tensor
from interfraction.learning import training_jobs
from interfraction.pipeline.engines import Engine, engine_of
from interfraction.pipeline.standalone import contour_folder
from interfraction.protocols import load_protocols
from interfraction.segmentation.patient_specific import recipe_for, start_from
from interfraction.training.bundles import read_bundle
from tests.kit.clinic import Clinic
from tests.kit.cohort import CPU
from tests.kit.filling import CENTRE, FAINT, contours, day_of, plan_of
from tests.kit.objects import HEIGHTS, cbct_series, ct_series, rtstruct, write
from tests.kit.phantom import SPHERES, VOLUMES_CC, sphere_contours
from tests.kit.programs import assert_refused, interfraction

PROTOCOLS = list(load_protocols().values())


def cc(radius):
    return 4 / 3 * np.pi * radius**3 / 1000


@dataclass
class Ball:
    """An adviser that sees a round bladder."""

    radius: float
    label, is_vetted = "ball", False

    def probabilities(self, scan, cbct, rigid, grid):
        away = lattice(grid.shape, tensor(grid.affine, CPU)) - tensor(CENTRE, CPU)[:, None, None, None]
        return {"Bladder": (0.5 + (self.radius - away.norm(dim=0)) / 3).clamp(0, 1)}


class VettedBall(Ball):
    is_vetted = True


def synthetic_hu(tmp_path, from_centre):
    sct = Folder.read(tmp_path / "out/sct").series().volume
    return sct.array[*np.rint(sct.grid.to_index(CENTRE + from_centre)[::-1]).astype(int)]


def run(tmp_path, plan, cbct, engine):
    folders = write(cbct, tmp_path / "cbct"), write([*plan[0], plan[1]], tmp_path / "plan")
    report = contour_folder(*folders, tmp_path / "out", PROTOCOLS, CPU, engine=engine)
    return report["organs"], [item["organ"] for item in report["findings"] if item["code"] == "doubtful_contour"]


def test_a_sites_model_steers_a_bladder_that_registration_loses_and_the_synthetic_ct_follows(tmp_path):
    plan = plan_of("P")
    cbct = day_of(plan[0], 28, FAINT)[0]
    organs, flagged = run(tmp_path, plan, cbct, Engine())
    assert (organs["Bladder"]["volume_cc"] < 0.6 * cc(28), flagged) == (True, ["Bladder"])
    organs, _ = run(tmp_path, plan, cbct, Engine(priors=(VettedBall(28),)))
    assert organs["Bladder"]["volume_cc"] == pytest.approx(cc(28), rel=0.15)
    assert organs["Prostate"]["volume_cc"] == pytest.approx(VOLUMES_CC["Prostate"], rel=0.08)
    assert synthetic_hu(tmp_path, (0, -22, 0)) == pytest.approx(10, abs=25)


def test_contrast_given_for_planning_reaches_neither_the_contour_nor_the_synthetic_ct(tmp_path):
    plan = plan_of("P", 22, hu=400)
    organs, flagged = run(tmp_path, plan, day_of(plan[0], 27)[0], Engine())
    assert (organs["Bladder"]["volume_cc"], flagged) == (pytest.approx(cc(27), rel=0.15), [])
    assert synthetic_hu(tmp_path, (0, 0, 0)) == pytest.approx(10, abs=10)


def test_advice_that_the_images_contradict_is_dropped_and_lowers_the_confidence(tmp_path):
    plan = plan_of("P", 25)
    cbct = day_of(plan[0], 27)[0]
    (right, unflagged), (wrong, _) = (run(tmp_path, plan, cbct, Engine(priors=(Ball(radius),))) for radius in (27, 12))
    assert (wrong["Bladder"]["volume_cc"], unflagged) == (pytest.approx(cc(27), rel=0.06), [])
    assert wrong["Bladder"]["confidence"] < right["Bladder"]["confidence"]


def test_pulling_back_undoes_a_deformation():
    grid, rigid = Grid.centred((40, 40, 40), 3), np.eye(4)
    rigid[:3, 3] = 3, -2, 4
    points = lattice(grid.shape, tensor(grid.affine, CPU))
    deformation = Deformation(rigid, 0.9 * points * torch.exp(-points.square().sum(0) / 900), grid)
    back = deformation.pull_back(deformation.warp(points, grid, grid), grid, grid)
    assert (back - points)[:, 8:-8, 8:-8, 8:-8].abs().max() < 0.3


def test_a_personal_network_starts_with_what_the_sites_knows_of_each_organ(bundle):
    design, hu = recipe_for("tiny").design, 200 * torch.randn(1, 16, 16, 16)
    theirs, ours = design.build(3).eval(), design.build(2).eval()
    theirs.load_state_dict(read_bundle(bundle).weights["unet"])
    start_from(ours, ["GTV", "Rectum"], read_bundle(bundle))
    assert torch.allclose(ours(design.channels(hu))[:, [0, 2]], theirs(design.channels(hu))[:, [0, 2]], atol=1e-4)


def test_reviews_teach_a_model_how_its_patient_is_drawn_and_it_serves_no_other(tmp_path):
    plan, small = plan_of("P", 25), {"Prostate": sphere_contours(SPHERES["Prostate"][0], 14, HEIGHTS)}
    folder, reviews = write([*plan[0], plan[1]], tmp_path / "plan"), []
    for k, radius in enumerate((24, 26)):
        cbct = day_of(plan[0], radius, day=f"2026031{k}")[0]
        reviews += ["--reviewed", write([*cbct, rtstruct(cbct, contours(radius) | small)], tmp_path / f"fx{k}")]
    personalise = ("personalise", folder, "--preset", "tiny", "--steps", 60, "--out", tmp_path / "model")
    assert "Bladder, Rectum, Prostate" in interfraction(*personalise, *reviews).stdout
    engine = engine_of("deformable", [tmp_path / "model"], CPU)
    organs, _ = run(tmp_path, plan, day_of(plan[0], 25)[0], engine)
    assert organs["Prostate"]["volume_cc"] == pytest.approx(cc(14), rel=0.12)
    assert organs["Prostate"]["planned_volume_cc"] == pytest.approx(cc(17), rel=0.03)
    assert json.loads((tmp_path / "out/report.json").read_text())["engine"].startswith("hybrid+personal-tiny-")
    assert "P" not in json.loads((tmp_path / "model/manifest.json").read_text())["plan"]

    contour = ("contour", tmp_path / "cbct", "--model", tmp_path / "model", "--out", tmp_path / "refused")
    assert_refused(interfraction(*contour), "give --plan")
    other, redrawn = plan_of("Q", 25), (plan[0], rtstruct(plan[0], contours(22)))
    for name, stranger, words in (("other", other, "another patient"), ("redrawn", redrawn, "other contours")):
        with pytest.raises(InputError, match=words):
            run(tmp_path / name, stranger, day_of(stranger[0])[0], engine)


def learn(clinic):
    while owed := patient_models.next_owed(clinic.database):
        assert training_jobs.run_training_job(clinic.database, owed)
    return {model["reviews"]: model for model in listing(clinic.database)["personal"]}


def test_a_scan_takes_the_best_model_that_is_ready_and_a_withdrawn_review_teaches_nothing(tmp_path):
    clinic, (ct, drawn) = Clinic(tmp_path / "home", learning='personal_steps = 3, preset = "tiny"'), plan_of("P", 25)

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
    assert (len(waits), claims.is_busy(clinic.database)) == (3, False)
