"""How a segmentation prior guides the registration, and the confidence of what comes out."""

from dataclasses import dataclass

import numpy as np
import pytest

from interfraction.errors import InputError
from interfraction.formats.folders import Folder
from interfraction.imaging.resample import lattice, tensor
from interfraction.pipeline.engines import Engine, engine_of
from interfraction.pipeline.standalone import contour_folder
from interfraction.protocols import load_protocols
from tests.kit.cohort import CPU
from tests.kit.filling import CENTRE, FAINT, contours, day_of, plan_of
from tests.kit.objects import rtstruct, write
from tests.kit.phantom import VOLUMES_CC, cc
from tests.kit.programs import assert_refused, interfraction
from tests.kit.stand_ins import patient_bundle, seeing_the_phantom, segmenter_bundle

PROTOCOLS = list(load_protocols().values())


@dataclass
class Ball:
    """A segmentation prior that sees a round bladder."""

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


def test_a_sites_model_guides_a_bladder_that_registration_loses_and_the_synthetic_ct_follows(tmp_path):
    plan = plan_of("P")
    cbct = day_of(plan[0], 28, FAINT)[0]
    organs, flagged = run(tmp_path, plan, cbct, Engine())
    assert (organs["Bladder"]["volume_cc"] < 0.6 * cc(28), flagged) == (True, ["Bladder"])
    organs, _ = run(tmp_path, plan, cbct, Engine(priors=(VettedBall(28),)))
    assert organs["Bladder"]["volume_cc"] == pytest.approx(cc(28), rel=0.15)
    assert organs["Prostate"]["volume_cc"] == pytest.approx(VOLUMES_CC["Prostate"], rel=0.08)
    assert organs["Prostate"]["change_from_plan"]["dice"] > 0.985
    assert synthetic_hu(tmp_path, (0, -22, 0)) == pytest.approx(10, abs=25)


def test_contrast_given_for_planning_reaches_neither_the_contour_nor_the_synthetic_ct(tmp_path):
    plan = plan_of("P", 22, hu=400)
    organs, flagged = run(tmp_path, plan, day_of(plan[0], 27)[0], Engine())
    assert (organs["Bladder"]["volume_cc"], flagged) == (pytest.approx(cc(27), rel=0.15), [])
    assert synthetic_hu(tmp_path, (0, 0, 0)) == pytest.approx(10, abs=10)


def test_a_prior_that_the_images_contradict_is_dropped_and_casts_no_doubt(tmp_path):
    plan = plan_of("P", 25)
    cbct = day_of(plan[0], 27)[0]
    (right, _), (wrong, unflagged) = (run(tmp_path, plan, cbct, Engine(priors=(Ball(radius),))) for radius in (27, 12))
    assert (wrong["Bladder"]["volume_cc"], unflagged) == (pytest.approx(cc(27), rel=0.06), [])
    assert wrong["Bladder"]["confidence"] == pytest.approx(right["Bladder"]["confidence"], abs=0.01)


def test_a_patient_specific_model_and_the_sites_guide_the_registration_together(tmp_path):
    plan = plan_of("P", 22)
    bundles = patient_bundle(tmp_path / "patient", *plan), segmenter_bundle(tmp_path / "site")
    engine = engine_of("deformable", bundles, CPU)
    with seeing_the_phantom():
        organs, flagged = run(tmp_path, plan, day_of(plan[0], 26)[0], engine)
    assert [part.split("-")[0] for part in engine.name.split("+")] == ["hybrid", "personal", "unet"]
    assert (organs["Bladder"]["volume_cc"], flagged) == (pytest.approx(cc(26), rel=0.06), [])


def test_a_patient_specific_model_serves_no_other_plan(tmp_path):
    plan = plan_of("P", 25)
    engine = engine_of("deformable", [patient_bundle(tmp_path / "model", *plan)], CPU)
    other, redrawn = plan_of("Q", 25), (plan[0], rtstruct(plan[0], contours(22)))
    for name, stranger, words in (("other", other, "another patient"), ("redrawn", redrawn, "other contours")):
        with pytest.raises(InputError, match=words):
            run(tmp_path / name, stranger, day_of(stranger[0])[0], engine)
    contour = ("contour", tmp_path / "redrawn/cbct", "--model", tmp_path / "model", "--out", tmp_path / "refused")
    assert_refused(interfraction(*contour), "give --plan")
