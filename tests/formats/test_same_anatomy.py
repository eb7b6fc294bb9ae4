"""One asymmetric phantom, however it lay and however it was encoded."""

from functools import partial

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

from interfraction.formats.dicom.rtstruct import read_rtstruct
from interfraction.formats.dicom.series import read_series
from interfraction.formats.folders import Folder
from tests.kit.contouring import by_contour
from tests.kit.objects import HEIGHTS, POSITIONS, Case, cbct_series, ct_series, write
from tests.kit.phantom import CENTROIDS_MM, VOLUMES_CC, phantom_hu
from tests.kit.programs import run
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
    outcome = (through_every_route if position == "FFDL" else by_contour)(lying(position), tmp_path)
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


def recoded(case, syntax, folder):
    case.cbct = [in_syntax(image, syntax, folder) for image in case.cbct]
    if not syntax.is_compressed:
        case.rs = in_syntax(case.rs, syntax, folder)
    return case


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
def test_every_transfer_syntax_gives_the_same_image_and_is_stored_as_it_came(syntax, node, tmp_path):
    few = {"heights": HEIGHTS[15:25], **UNEQUAL}
    ct = ct_series(**few)
    case, is_lossy = Case(ct, cbct=cbct_series(ct, **few)), syntax in (uid.JPEG2000, uid.JPEGLSNearLossless)
    plain, drawn = read_series(case.cbct).volume, read_rtstruct(case.rs).structures
    recoded(case, syntax, tmp_path)
    sent = write(case.scan_objects, tmp_path / "cbct"), write(case.plan_objects, tmp_path / "plan")
    scan = Folder.read(sent[0]).series()
    assert np.abs(scan.volume.array - plain.array).max() <= 5 * is_lossy
    assert (scan.volume.grid.affine == plain.grid.affine).all()
    assert {image.lossy for image in scan.slices} == {is_lossy}
    assert Folder.read(sent[1]).rtstruct().structures.digest == drawn.digest

    option = SYNTAXES[syntax][1]
    sender = ("storescu", "-R", option) if option else ("dcmsend", "-nuc", "-nh", "+f")
    run(*sender, "+sd", "127.0.0.1", node.port, *sent)
    node.go_quiet()
    kept = [pydicom.dcmread(path).file_meta.TransferSyntaxUID for path in node.home.archive.rglob("*.dcm")]
    assert (node.states(), kept.count(syntax) >= len(case.cbct)) == (["queued"], True)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRBigEndian, uid.JPEG2000], ids=lambda syntax: syntax.keyword)
def test_another_byte_order_or_lossy_compression_gives_the_same_contours(syntax, usual, tmp_path):
    outcome = through_every_route(recoded(lying("HFS"), syntax, tmp_path), tmp_path, [SYNTAXES[syntax][1]])
    assert_same(outcome, usual)
    assert ("lossy" in outcome.findings) == (syntax == uid.JPEG2000)
