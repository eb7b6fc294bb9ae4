"""Training one patient's model from their plan and their reviewed scans."""

import json

import pytest
import torch

from interfraction.segmentation.patient_specific import recipe_for, start_from
from interfraction.training.bundles import read_bundle
from tests.kit.filling import contours, day_of, plan_of
from tests.kit.objects import HEIGHTS, rtstruct, write
from tests.kit.phantom import SPHERES, cc, sphere_contours
from tests.kit.programs import interfraction
from tests.kit.stand_ins import segmenter_bundle


def test_a_patient_specific_network_starts_with_what_the_sites_knows_of_each_organ(tmp_path):
    bundle = read_bundle(segmenter_bundle(tmp_path / "site"))
    design, hu = recipe_for("tiny").design, 200 * torch.randn(1, 16, 16, 16)
    theirs, ours = design.build(3).eval(), design.build(2).eval()
    theirs.load_state_dict(bundle.weights["unet"])
    start_from(ours, ["GTV", "Rectum"], bundle)
    found, known = ours(design.channels(hu))[0], theirs(design.channels(hu))[0]
    # The background and the rectum are taken over, and the GTV does not pass for the bladder.
    assert [torch.allclose(found[k], known[k], atol=1e-4) for k in range(3)] == [True, False, True]


@pytest.mark.parametrize("steps", [1, pytest.param(60, marks=pytest.mark.slow)])
def test_reviews_teach_a_model_how_its_patient_is_drawn_and_it_keeps_no_identifier(tmp_path, steps):
    plan, small = plan_of("MRN-4711", 25), {"Prostate": sphere_contours(SPHERES["Prostate"][0], 14, HEIGHTS)}
    folder, reviews = write([*plan[0], plan[1]], tmp_path / "plan"), []
    for k, radius in enumerate((24, 26)):
        cbct = day_of(plan[0], radius, day=f"2026031{k}")[0]
        reviews += ["--reviewed", write([*cbct, rtstruct(cbct, contours(radius) | small)], tmp_path / f"fx{k}")]
    personalise = ("personalise", folder, "--preset", "tiny", "--steps", steps, "--out", tmp_path / "model")
    assert "Bladder, Rectum, Prostate" in interfraction(*personalise, *reviews).stdout
    scan = write(day_of(plan[0], 25)[0], tmp_path / "cbct")
    outcome = interfraction("contour", scan, "--plan", folder, "--model", tmp_path / "model", "--out", tmp_path / "out")
    assert "Confidence" in outcome.stdout
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert report["organs"]["Prostate"]["volume_cc"] == pytest.approx(cc(14), rel=0.12)
    assert report["organs"]["Prostate"]["planned_volume_cc"] == pytest.approx(cc(17), rel=0.03)
    assert report["engine"].startswith("hybrid+personal-tiny-")

    stored, image = b"".join(path.read_bytes() for path in (tmp_path / "model").iterdir()), plan[0][0]
    identifiers = image.PatientID, str(image.PatientName), image.StudyInstanceUID, image.SeriesInstanceUID
    assert [text for text in (*identifiers, "Prostate") if text.encode() in stored] == ["Prostate"]
