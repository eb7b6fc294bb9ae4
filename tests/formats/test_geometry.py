import json

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from pydicom import dcmread

from interfraction.formats.dicom.files import read_file
from interfraction.formats.dicom.rtstruct import read_rtstruct
from interfraction.formats.dicom.series import read_series
from interfraction.formats.dicom.write_rtstruct import build_rtstruct
from interfraction.formats.dicom.writing import save
from interfraction.imaging.grid import Volume
from interfraction.imaging.raster import mask_of
from interfraction.imaging.structures import Structure
from interfraction.imaging.trace import trace
from tests.kit.clinic import contour
from tests.kit.objects import HEIGHTS, Case, cbct_series, ct_series
from tests.kit.phantom import circle
from tests.kit.programs import dciodvfy_errors, run

SMALL = read_series(ct_series(shape=(12, 14), spacing=(0.9, 1.3), heights=HEIGHTS[:10]))


@given(st.integers(0, 10_000), st.floats(0.05, 0.95), st.floats(0.3, 1))
def test_mask_to_rtstruct_to_mask_is_lossless(tmp_path_factory, seed, density, share_of_slices):
    random, grid = np.random.default_rng(seed), SMALL.volume.grid
    mask = (random.random(grid.shape) < density) & (random.random((grid.shape[0], 1, 1)) < share_of_slices)
    mask[4, 0, 0] = True
    path = tmp_path_factory.getbasetemp() / "round-trip.dcm"
    save(build_rtstruct([trace(Volume(mask, grid), Structure("Noise", ()))], SMALL, "Test"), path)
    assert (mask_of(read_rtstruct(read_file(path)).structures["Noise"], grid).on(grid) == mask).all()


def test_dciodvfy_finds_no_error_in_what_contour_writes(tmp_path):
    out = contour(Case(), tmp_path)
    assert dciodvfy_errors(out / "RS.dcm", "RTStructureSet") + dciodvfy_errors(out / "sct/CT0001.dcm", "CTImage") == []
    assert dcmread(out / "RS.dcm").PatientName == "Phantom^Asymmetric"


@pytest.mark.parametrize("position", ["HFS", "FFP"])
def test_plastimatch_reads_our_contours_back_to_their_volume(position, tmp_path):
    fine = {"shape": (240, 240), "spacing": (1.0, 1.0), "position": position}
    ct = ct_series(**fine)
    out = contour(Case(ct, cbct=cbct_series(ct, **fine)), tmp_path)
    images = "--referenced-ct", tmp_path / "cbct"
    run("plastimatch", "convert", "--input", out / "RS.dcm", *images, "--output-prefix", tmp_path / "masks")
    for organ, ours in json.loads((out / "report.json").read_text())["organs"].items():
        mask = sitk.ReadImage(tmp_path / f"masks/{organ}.mha")
        volume_cc = sitk.GetArrayViewFromImage(mask).sum() * np.prod(mask.GetSpacing()) / 1000
        assert volume_cc == pytest.approx(ours["volume_cc"], rel=0.02)


def test_a_contour_of_over_64_kb_is_written_whole(tmp_path):
    loop = circle(0, 0, HEIGHTS[4], 5, points=6000)
    save(build_rtstruct([Structure("Long", (loop,))], SMALL, "Test"), tmp_path / "RS.dcm")
    written = dcmread(tmp_path / "RS.dcm").ROIContourSequence[0].ContourSequence[0].ContourData
    assert np.array(written, float) == pytest.approx(loop.ravel(), abs=0.001)
    assert dciodvfy_errors(tmp_path / "RS.dcm", "RTStructureSet") == []
