import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from pydicom import dcmread

from interfraction.dicom.files import read_file
from interfraction.dicom.rtstruct import read_rtstruct
from interfraction.dicom.series import read_series
from interfraction.dicom.write_rtstruct import build_rtstruct
from interfraction.dicom.writing import save
from interfraction.imaging.grid import Volume
from interfraction.imaging.raster import mask_of
from interfraction.imaging.structures import Structure
from interfraction.imaging.trace import trace
from interfraction.qa.metrics import volume_and_centroid
from tests.kit.clinic import contour
from tests.kit.objects import HEIGHTS, POSITIONS, Case, cbct_series, ct_series
from tests.kit.phantom import CENTROIDS_MM, VOLUMES_CC
from tests.kit.programs import run

TILTED = (1, 0, 0, 0, np.cos(0.15), np.sin(0.15))
SCANS = {position: {"position": position} for position in POSITIONS} | {
    "unequal rows and columns": {"shape": (64, 110), "spacing": (3.2, 2.2)},
    "gantry tilt": {"orientation": TILTED},
    "uneven slices": {"heights": [*np.arange(-58.5, 0, 3), *np.arange(0.5, 60, 2)]},
}
SMALL = read_series(ct_series(shape=(12, 14), spacing=(0.9, 1.3), heights=HEIGHTS[:10]))


@pytest.mark.parametrize("name", SCANS)
def test_the_same_anatomy_comes_out_however_it_was_scanned(name, tmp_path):
    ct = ct_series()
    case = Case(ct, cbct=cbct_series(ct, **SCANS[name]))
    out = contour(case, tmp_path)
    structures, grid = read_rtstruct(read_file(out / "RS.dcm")).structures, read_series(case.cbct).volume.grid
    sct = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(out / "sct")))
    for organ, expected_cc in VOLUMES_CC.items():
        volume_cc, centroid = volume_and_centroid(structures[organ], grid)
        assert volume_cc == pytest.approx(expected_cc, rel=0.05)
        assert centroid == pytest.approx(CENTROIDS_MM[organ], abs=0.7)
    for point, hu in (((70, 4, 8), 600), ((12, -22, 14), 10), ((-70, 30, 8), -90)):
        assert sct[sct.TransformPhysicalPointToIndex(point)] == pytest.approx(hu, abs=5)


@given(st.integers(0, 10_000), st.floats(0.05, 0.95), st.floats(0.3, 1))
def test_mask_to_rtstruct_to_mask_is_lossless(tmp_path_factory, seed, density, share_of_slices):
    random, grid = np.random.default_rng(seed), SMALL.volume.grid
    mask = (random.random(grid.shape) < density) & (random.random((grid.shape[0], 1, 1)) < share_of_slices)
    mask[4, 0, 0] = True
    path = tmp_path_factory.getbasetemp() / "round-trip.dcm"
    save(build_rtstruct([trace(Volume(mask, grid), Structure("Noise", ()))], SMALL, "Test"), path)
    assert (mask_of(read_rtstruct(read_file(path)).structures["Noise"], grid).on(grid) == mask).all()


def test_dciodvfy_finds_no_error_in_what_we_write(tmp_path):
    out = contour(Case(), tmp_path)
    for path, kind in ((out / "RS.dcm", "RTStructureSet"), (out / "sct/CT0001.dcm", "CTImage")):
        verdict = run("dciodvfy", path, check=False).stderr
        assert (kind in verdict, [line for line in verdict.splitlines() if "Error" in line]) == (True, [])
    assert dcmread(out / "RS.dcm").PatientName == "Phantom^Asymmetric"
