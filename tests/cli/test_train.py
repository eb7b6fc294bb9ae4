"""The `train` command."""

import json
import time

from interfraction.training import loop
from tests.kit.cohort import write_patient
from tests.kit.programs import assert_refused, interfraction


def test_training_stops_at_its_time_and_leaves_a_bundle_and_no_patient_data(tmp_path, monkeypatch):
    clock, step = [1000.0], loop._step

    def step_in_ten_seconds(*arguments):
        clock[0] += 10
        return step(*arguments)

    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(loop, "_step", step_in_ten_seconds)
    write_patient(tmp_path / "data", 0)
    train = ("train", "unet", "--site", "pelvis", "--data", tmp_path / "data", "--out", tmp_path / "models/first")
    assert "Dice on training scans" in interfraction(*train, "--minutes", 0.7).stdout
    (folder,) = (tmp_path / "models").iterdir()
    manifest = json.loads((folder / "manifest.json").read_text())
    assert sorted(path.name for path in folder.iterdir()) == [
        "locator.safetensors",
        "loss.csv",
        "loss.html",
        "manifest.json",
        "unet.safetensors",
    ]
    # Two networks take each step, so two steps fit into 42 s.
    assert len((folder / "loss.csv").read_text().splitlines()) - 1 == manifest["training"]["steps"] == 2
    assert (manifest["preset"], manifest["organs"]) == ("small", ["Bladder", "Rectum", "Prostate"])
    assert_refused(interfraction(*train), "exists")


def test_no_data_or_data_of_another_site_is_refused(tmp_path):
    (tmp_path / "data").mkdir()
    train = ("train", "unet", "--data", tmp_path / "data", "--out", tmp_path / "model", "--site")
    assert_refused(interfraction(*train, "pelvis"), "holds no contoured scan")
    write_patient(tmp_path / "data", 0)
    assert_refused(interfraction(*train, "pancreas"), "pancreas site")
    assert [path.name for path in tmp_path.iterdir()] == ["data"]
