"""A new contouring method is one file, which nothing else mentions."""

import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from interfraction.cli import app
from interfraction.errors import InputError, SettingsError
from interfraction.pipeline import engines
from interfraction.pipeline.contour_engine import contour_engine
from interfraction.pipeline.standalone import contour_folder
from interfraction.protocols import load_protocols
from interfraction.settings import Home
from tests.kit.objects import cbct_series, ct_series, rtstruct, write
from tests.kit.phantom import VOLUMES_CC

CPU = torch.device("cpu")
SHIFTER = '''
import torch

from interfraction.pipeline.contour_engine import ContourEngine


class Shifter(ContourEngine):
    def register(self, inputs):
        """Say that each point of the scan came from 5 mm to its left in the plan."""
        left_mm = torch.tensor([5.0, 0, 0], device=inputs.plan.device)
        return inputs.start.plus(left_mm[:, None, None, None])
'''
BALLS = """
import numpy as np

from interfraction.imaging.grid import Volume
from interfraction.pipeline.contour_engine import ContourEngine


class Balls(ContourEngine):
    def segment(self, scan, protocol, device):
        grid = scan.grid.with_spacing(2)
        points_mm = grid.to_mm(np.indices(grid.shape)[::-1].reshape(3, -1).T).reshape(*grid.shape, 3)
        return {
            "Bladder": Volume(np.linalg.norm(points_mm - (12, -22, 14), axis=-1) < 25, grid),
            "Prostate": Volume((0.5 + (12 - np.linalg.norm(points_mm - (-4, 6, -22), axis=-1)) / 2).clip(0, 1), grid),
            "Rectum": Volume(np.zeros(grid.shape), grid),
        }
"""
LABEL_MAP = """
from interfraction.imaging.grid import Volume
from interfraction.pipeline.contour_engine import ContourEngine


class LabelMap(ContourEngine):
    def register(self, inputs):
        return inputs.start

    def segment(self, scan, protocol, device):
        return {"Bladder": Volume(2 * (scan.array > 0), scan.grid)}
"""


@pytest.fixture(autouse=True)
def toys(tmp_path):
    """The toy files count as modules of the package, as if they had been saved in it."""
    sources, folder = {"shifter": SHIFTER, "balls": BALLS, "label_map": LABEL_MAP, "blank": ""}, tmp_path / "toys"
    folder.mkdir()
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(source)
    engines.__path__.append(str(folder))
    yield
    engines.__path__.remove(str(folder))
    contour_engine.cache_clear()
    for name in sources:
        sys.modules.pop(f"{engines.__name__}.{name}", None)


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    """The scan shows the anatomy of the plan, in the plan's frame of reference."""
    folder, ct = tmp_path_factory.mktemp("day"), ct_series()
    return SimpleNamespace(
        scan=write(cbct_series(ct), folder / "scan"), plan=write([*ct, rtstruct(ct)], folder / "plan")
    )


def contour(day, out, engine):
    return contour_folder(day.scan, day.plan, out, load_protocols().values(), CPU, engine=engine)


def engine_in_settings(tmp_path, choice):
    (tmp_path / "settings.toml").write_text(f"engines.pelvis = {json.dumps(choice)}")
    return engines.site_engines(Home(tmp_path), CPU)["pelvis"]


def test_a_registration_in_one_file_moves_every_contour_by_its_field(day, tmp_path):
    arguments = "contour", day.scan, "--plan", day.plan, "--method", "shifter", "--out", tmp_path, "--home", tmp_path
    assert CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).exit_code == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["engine"] == "shifter"
    for name, volume_cc in VOLUMES_CC.items():
        assert report["organs"][name]["change_from_plan"]["shift_lps_mm"] == pytest.approx((-5, 0, 0), abs=0.3)
        assert report["organs"][name]["volume_cc"] == pytest.approx(volume_cc, rel=0.04)


def test_a_segmenter_in_one_file_is_traced_and_checked_against_the_registration(day, tmp_path):
    report = contour(day, tmp_path / "out", engine_in_settings(tmp_path, "balls"))
    assert report["engine"] == "balls"
    expected_cc = {
        "Bladder": 4 / 3 * np.pi * 2.5**3,
        "Prostate": 4 / 3 * np.pi * 1.2**3,
        "Rectum": VOLUMES_CC["Rectum"],
    }
    assert {name: report["organs"][name]["volume_cc"] for name in expected_cc} == pytest.approx(expected_cc, rel=0.05)
    # Concentric balls have a Dice of 0.89 at radii of 25 and 27 mm, and of 0.52 at 12 and 17 mm.
    doubts = {item["organ"]: item["message"] for item in report["findings"] if item["code"] == "doubtful_contour"}
    assert sorted(doubts) == ["Prostate", "Rectum"]
    assert "disagree" in doubts["Prostate"]
    assert "comes from the registration" in doubts["Rectum"]


def test_a_label_map_is_not_taken_for_a_mask(day, tmp_path):
    with pytest.raises(InputError, match=r"Bladder.*from 0 to 1"):
        contour(day, tmp_path / "out", engines.engine_of("label_map", [], CPU))


def test_an_unknown_method_is_refused_with_the_known_ones(tmp_path):
    with pytest.raises(InputError, match=r"no method 'demons'; the methods are .*deformable, .*morphons, rigid"):
        engines.engine_of("demons", [], CPU)
    with pytest.raises(SettingsError, match=r"engines\.pelvis: 'demons' .*the methods are .*morphons, rigid"):
        engine_in_settings(tmp_path, "demons")


def test_a_file_with_no_engine_is_refused():
    with pytest.raises(InputError, match=r"blank\.py must define one subclass"):
        engines.engine_of("blank", [], CPU)


def test_the_help_lists_the_methods_without_importing_torch():
    command = [sys.executable, "-X", "importtime", "-m", "interfraction", "contour", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert "morphons" in shown.stdout
    assert {"typer", "torch"} & imported == {"typer"}
