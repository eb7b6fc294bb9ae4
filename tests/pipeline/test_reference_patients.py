"""Accuracy on public patients, by an independent scorer."""

import numpy as np
import torch

from interfraction.pipeline.standalone import contour_folder
from interfraction.protocols import load_protocols
from tests.kit.reference import PELVIC_DAYS, against_plan, tool


def test_mean_dice_and_hu_error_over_the_five_simulated_pelvic_days(reference, tmp_path):
    dice, errors_hu, sources = [], [], []
    for day in map(reference, PELVIC_DAYS):
        report = contour_folder(
            day / "cbct", day.parent / "plan", tmp_path, load_protocols().values(), torch.device("cpu")
        )
        scores = tool("score.py", day, tmp_path / "RS.dcm", "--sct", tmp_path / "sct")
        errors_hu.append(scores["sct_mae_hu"])
        assert not [finding for finding in report["findings"] if finding["code"].startswith("sct")]
        dice.append([scores[organ]["dice"] for organ in ("Bladder", "Rectum", "Prostate")])
        sources.append(report["match"]["source"])
    assert sources == ["reg", "reg", "images", "reg", "images"]
    assert (np.mean(dice, axis=0) >= (0.91, 0.89, 0.92)).all()
    assert np.mean(errors_hu) < 16


def test_the_real_pancreas_day_gets_contours_and_a_whole_synthetic_ct(reference, tmp_path):
    day = reference("pancreas/fx1")
    contour_folder(day / "cbct", day.parent / "plan", tmp_path, load_protocols().values(), torch.device("cpu"))
    scores = tool("score.py", day, tmp_path / "RS.dcm")
    assert (scores["Stomach_Duo"]["dice"] > 0.8, scores["Bowel_Small"]["dice"] > 0.65) == (True, True)
    found = against_plan(day, tmp_path / "sct")
    assert max(map(abs, found["soft tissue by depth (HU)"].values())) < 20
    assert found["deepest dent in the outline (mm)"] < 10
