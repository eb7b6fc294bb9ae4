"""A lung that collapses or opens, and a tumour that regresses, from DICOM to DICOM."""

from functools import partial

import numpy as np
import pytest
from scipy.spatial import KDTree

from interfraction.formats.folders import Folder
from interfraction.pipeline.standalone import contour_folder
from interfraction.protocols import load_protocols
from tests.kit.cohort import CPU
from tests.kit.objects import HEIGHTS, cbct_series, ct_series, rtstruct, write
from tests.kit.phantom import cc, phantom_hu, sphere_contours

TUMOUR, LOBE = np.array([-48, 0, 0]), np.array([48, 5, 0])
RIBS = [((x, y, z), 7) for x, y, z in ((0, 62, -20), (0, 62, 15), (97, 8, 10), (-97, -8, -12), (8, -64, 28))]
VESSELS = KDTree(np.random.default_rng(0).uniform((-85, -45, -55), (85, 45, 55), (120, 3)))


def chest(points, tumour_mm=20, collapsed_mm=-9, lung_hu=-820):
    x, y, _ = np.moveaxis(points, -1, 0)
    hu = phantom_hu(points, -9, RIBS)
    inside = np.clip(0.5 - (np.hypot((abs(x) - 48) / 38, y / 52) - 1) * 14, 0, 1)
    balls = [np.linalg.norm(points - at, axis=-1) - mm for at, mm in ((TUMOUR, tumour_mm), (LOBE, collapsed_mm))]
    solid = np.clip(0.5 - np.min([*balls, VESSELS.query(points, distance_upper_bound=5)[0] - 3], axis=0) / 3, 0, 1)
    return hu + inside * (lung_hu + solid * (30 - lung_hu) - hu)


def run(tmp_path, planned=(), **today):
    ct = ct_series(partial(chest, **dict(planned)))
    drawn = {"GTV": sphere_contours(TUMOUR, 20, HEIGHTS), "CTV": sphere_contours(TUMOUR, 25, HEIGHTS)}
    scan = cbct_series(ct, anatomy=partial(chest, **{"lung_hu": -700} | today))
    folders = write(scan, tmp_path / "cbct"), write([*ct, rtstruct(ct, drawn)], tmp_path / "plan")
    report = contour_folder(*folders, tmp_path / "out", load_protocols().values(), CPU)
    sct = Folder.read(tmp_path / "out/sct").series().volume
    near = sct.array[sct.grid.slices_of(sct.grid.around(LOBE, 10))]
    found = [item for item in report["findings"] if item["code"] in ("lung_density", "regression", "sct_invented")]
    return report["organs"], found, np.median(near)


def test_an_unchanged_lung_that_scatter_has_lightened_raises_nothing(tmp_path):
    organs, found, lobe_hu = run(tmp_path)
    assert (found, lobe_hu) == ([], pytest.approx(-820, abs=10))
    assert organs["GTV"]["volume_cc"] == pytest.approx(cc(20), rel=0.05)


def test_a_collapse_is_an_action_with_its_side_and_size_and_the_synthetic_ct_shows_it(tmp_path):
    _, [finding], lobe_hu = run(tmp_path, collapsed_mm=28)
    assert (finding["severity"], "left lung has become solid" in finding["message"]) == ("action", True)
    assert float(finding["message"].split()[0]) == pytest.approx(cc(28), rel=0.25)
    assert lobe_hu == pytest.approx(30, abs=100)


def test_a_lung_that_opens_again_is_reported_and_gets_the_density_of_lung(tmp_path):
    _, [finding], lobe_hu = run(tmp_path, {"collapsed_mm": 28})
    assert "left chest has given way to air" in finding["message"]
    assert lobe_hu == pytest.approx(-820, abs=100)


def test_a_gtv_follows_a_tumour_that_regresses_and_its_ctv_is_not_cut(tmp_path):
    organs, _, _ = run(tmp_path, tumour_mm=14)
    assert organs["GTV"]["volume_cc"] == pytest.approx(cc(14), rel=0.3)
    assert organs["CTV"]["volume_cc"] > cc(19)
