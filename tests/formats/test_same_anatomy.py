"""One asymmetric phantom, however it lay and however it was encoded."""

from functools import partial

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

from tests.kit.objects import HEIGHTS, POSITIONS, Case, cbct_series, ct_series
from tests.kit.phantom import CENTROIDS_MM, VOLUMES_CC, phantom_hu
from tests.kit.routes import through_every_route
from tests.kit.syntaxes import SYNTAXES, in_syntax

TODAY = partial(phantom_hu, bladder_radius=23)
UNEQUAL = {"shape": (76, 96), "spacing": (3.0, 2.5)}
ODD_GRIDS = {
    "unequal rows and columns": {"shape": (64, 110), "spacing": (3.2, 2.2)},
    "gantry tilt": {"orientation": (1, 0, 0, 0, np.cos(0.15), np.sin(0.15))},
    "oblique": {"orientation": (np.cos(0.3), np.sin(0.3), 0, -np.sin(0.3), np.cos(0.3), 0)},
    "uneven slices": {"heights": [*np.arange(-58.5, 0, 3), *np.arange(0.5, 60, 2)]},
}


def lying(position):
    ct = ct_series(position=position, **UNEQUAL)
    return Case(ct, cbct=cbct_series(ct, anatomy=TODAY, position=position, **UNEQUAL))


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return through_every_route(lying("HFS"), tmp_path_factory.mktemp("usual"))


def assert_same(outcome, usual):
    assert outcome.volumes_cc == pytest.approx(usual.volumes_cc, rel=0.01)
    for organ, centroid in usual.centroids_mm.items():
        assert np.linalg.norm(outcome.centroids_mm[organ] - centroid) < 0.5


def assert_hu_in_place(outcome):
    sct = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(outcome.out / "sct")))
    for point, hu in (((70, 4, 8), 600), ((12, -22, 14), 10), ((-70, 30, 8), -90)):
        assert sct[sct.TransformPhysicalPointToIndex(point)] == pytest.approx(hu, abs=5)


def test_the_usual_scan_gives_the_phantoms_own_anatomy(usual):
    assert usual.volumes_cc == pytest.approx(VOLUMES_CC | {"Bladder": 4 / 3 * np.pi * 2.3**3}, rel=0.07)
    for organ, centroid in CENTROIDS_MM.items():
        assert usual.centroids_mm[organ] == pytest.approx(centroid, abs=0.7)


@pytest.mark.parametrize("position", list(POSITIONS)[1:])
def test_every_patient_position_gives_the_same(position, usual, tmp_path):
    outcome = through_every_route(lying(position), tmp_path)
    assert_same(outcome, usual)
    assert_hu_in_place(outcome)


@pytest.mark.parametrize("name", ODD_GRIDS)
def test_each_slice_lies_at_its_own_position(name, tmp_path):
    ct = ct_series()
    outcome = through_every_route(Case(ct, cbct=cbct_series(ct, **ODD_GRIDS[name])), tmp_path)
    assert outcome.volumes_cc == pytest.approx(VOLUMES_CC, rel=0.05)
    for organ, centroid in CENTROIDS_MM.items():
        assert outcome.centroids_mm[organ] == pytest.approx(centroid, abs=0.7)
    assert_hu_in_place(outcome)


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
def test_every_transfer_syntax_gives_the_same(syntax, usual, tmp_path):
    case, option = lying("HFS"), SYNTAXES[syntax][1]
    case.cbct = [in_syntax(image, syntax, tmp_path) for image in case.cbct]
    if not syntax.is_compressed:
        case.rs = in_syntax(case.rs, syntax, tmp_path)
    outcome = through_every_route(case, tmp_path, option and [option])
    assert_same(outcome, usual)
    assert ("lossy" in outcome.findings) == (syntax in (uid.JPEG2000, uid.JPEGLSNearLossless))
    kept = [pydicom.dcmread(path).file_meta.TransferSyntaxUID for path in outcome.node.home.archive.rglob("*.dcm")]
    assert kept.count(syntax) >= len(HEIGHTS)
