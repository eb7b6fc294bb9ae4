import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from interfraction.imaging.grid import Grid
from interfraction.training import loop
from interfraction.training.bundles import read_bundle
from interfraction.training.cases import Case
from interfraction.training.patches import Augmentation, cut_patch
from tests.kit.cohort import CPU, fit_tiny, write_patient
from tests.kit.programs import assert_refused, interfraction


def test_an_interrupted_run_goes_on_to_the_very_same_weights(tmp_path, monkeypatch):
    write_patient(tmp_path / "data", 0)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    seen = []

    def interrupt(doing, share):
        if doing.startswith("Training"):
            seen.append(share)
            if share == 3 / 8:
                raise InterruptedError

    options = {"steps": 8, "domains": ("cbct", "pseudo")}
    whole = fit_tiny(tmp_path / "data", tmp_path / "whole", **options)
    with pytest.raises(InterruptedError):
        fit_tiny(tmp_path / "data", tmp_path / "resumed", progress=interrupt, **options)
    resumed = fit_tiny(tmp_path / "data", tmp_path / "resumed", progress=interrupt, **options)
    assert (len(seen), resumed["data"]) == (8, whole["data"] | {"cbct": 1, "ct": 0, "pseudo": 1})
    assert read_bundle(tmp_path / "resumed").label == read_bundle(tmp_path / "whole").label


def test_the_command_stops_at_its_time_and_leaves_a_bundle_and_no_patient_data(tmp_path):
    write_patient(tmp_path / "data", 0)
    train = ("train", "unet", "--site", "pelvis", "--data", tmp_path / "data", "--out", tmp_path / "models/first")
    assert "Dice on training scans" in interfraction(*train, "--minutes", 0.2).stdout
    (folder,) = (tmp_path / "models").iterdir()
    manifest = json.loads((folder / "manifest.json").read_text())
    assert sorted(path.name for path in folder.iterdir()) == [
        "locator.safetensors",
        "loss.csv",
        "loss.html",
        "manifest.json",
        "unet.safetensors",
    ]
    assert len((folder / "loss.csv").read_text().splitlines()) - 1 == manifest["training"]["steps"] > 0
    assert (manifest["preset"], manifest["organs"]) == ("small", ["Bladder", "Rectum", "Prostate"])
    assert_refused(interfraction(*train), "exists")


def test_no_data_or_data_of_another_site_is_refused(tmp_path):
    (tmp_path / "data").mkdir()
    train = ("train", "unet", "--data", tmp_path / "data", "--out", tmp_path / "model", "--site")
    assert_refused(interfraction(*train, "pelvis"), "holds no contoured scan")
    write_patient(tmp_path / "data", 0)
    assert_refused(interfraction(*train, "pancreas"), "pancreas site")
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


GRID = Grid.centred((30, 30, 40), 3.0)
LEFT = torch.zeros(GRID.shape)
LEFT[10:20, 10:20, 24:32] = 1
CASE = Case.of_tensors(LEFT * 200 - 1000 * (torch.arange(30) < 4)[:, None], GRID, {"Kidney_L": LEFT}, GRID)


@given(st.integers(0, 10_000))
def test_labels_follow_the_image_and_a_mirrored_left_is_a_right(seed):
    changes, organs = Augmentation(10, 2, 0.05, 0.2, 2.0, mirror=True), ["Kidney_L", "Kidney_R", "Liver"]
    patch = cut_patch(
        CASE, organs, Grid.centred((16, 16, 32), 3.0), np.zeros(3), changes, np.random.default_rng(seed), CPU
    )
    is_left = bool(patch.shares[0].any())
    assert patch.known.tolist() == [is_left, not is_left, False]
    share = patch.shares.sum(0)
    assert (patch.hu[share > 0] - 200 * share[share > 0]).abs().max() < 1
    assert (share.nonzero()[:, 2].float().mean() > 16) == is_left
