"""Accuracy on public patients, by an independent scorer."""

import numpy as np
import pytest
import torch

from interfraction.pipeline.standalone import contour_folder
from interfraction.protocols import load_protocols
from tests.kit.reference import PELVIC_DAYS, against_plan, tool


def contoured(day, out):
    return contour_folder(day / "cbct", day.parent / "plan", out, load_protocols().values(), torch.device("cpu"))


def scored(day, out):
    """Return a pelvic day's Dice for each organ, its synthetic CT's error, and where its match came from."""
    report = contoured(day, out)
    assert not [finding for finding in report["findings"] if finding["code"].startswith("sct")]
    scores = tool("score.py", day, out / "RS.dcm", "--sct", out / "sct")
    dice = [scores[organ]["dice"] for organ in ("Bladder", "Rectum", "Prostate")]
    return dice, scores["sct_mae_hu"], report["match"]["source"]


@pytest.mark.slow
def test_the_five_simulated_pelvic_days_reach_their_mean_dice_and_hu_error(reference, tmp_path):
    dice, errors_hu, sources = zip(*(scored(reference(day), tmp_path) for day in PELVIC_DAYS), strict=True)
    assert sources == ("reg", "reg", "images", "reg", "images")
    assert (np.mean(dice, axis=0) >= (0.91, 0.89, 0.92)).all()
    assert np.mean(errors_hu) < 16


def test_a_pelvic_day_with_no_reg_is_matched_and_contoured(reference, tmp_path):
    dice, error_hu, source = scored(reference("pelvis-a/fx3"), tmp_path)
    assert source == "images"
    assert min(dice) > 0.85
    assert error_hu < 20


def test_the_real_pancreas_day_gets_contours_and_a_whole_synthetic_ct(reference, tmp_path):
    day = reference("pancreas/fx1")
    contoured(day, tmp_path)
    scores = tool("score.py", day, tmp_path / "RS.dcm")
    assert (scores["Stomach_Duo"]["dice"] > 0.8, scores["Bowel_Small"]["dice"] > 0.65) == (True, True)
    found = against_plan(day, tmp_path / "sct")
    assert max(map(abs, found["soft tissue by depth (HU)"].values())) < 20
    assert found["deepest dent in the outline (mm)"] < 10
