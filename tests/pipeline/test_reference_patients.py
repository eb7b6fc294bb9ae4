"""Accuracy on public patients, by an independent scorer."""

import numpy as np
import torch

from interfraction.pipeline.standalone import contour_folder
from interfraction.protocols import load_protocols
from tests.kit.reference import PELVIC_DAYS, tool


def test_mean_dice_over_the_five_simulated_pelvic_days(reference, tmp_path):
    dice, sources = [], []
    for day in map(reference, PELVIC_DAYS):
        report = contour_folder(
            day / "cbct", day.parent / "plan", tmp_path, load_protocols().values(), torch.device("cpu")
        )
        scores = tool("score.py", day, tmp_path / "RS.dcm")
        dice.append([scores[organ]["dice"] for organ in ("Bladder", "Rectum", "Prostate")])
        sources.append(report["match"]["source"])
    assert sources == ["reg", "reg", "images", "reg", "images"]
    assert (np.mean(dice, axis=0) >= (0.85, 0.85, 0.88)).all()
