"""The deformation and its uncertainty as files, and the contour that the images cannot place."""

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from interfraction.errors import InputError
from interfraction.formats.folders import Folder
from interfraction.pipeline.engines import Engine
from interfraction.pipeline.standalone import contour_folder
from interfraction.protocols import load_protocols
from tests.kit.cohort import CPU
from tests.kit.filling import CENTRE, anatomy, plan_of
from tests.kit.objects import FAR_AWAY, cbct_series, write
from tests.kit.phantom import BONES, cc


def run(tmp_path, engine=None, **scan):
    ct, drawn = plan_of("P", 22)
    folders = write(cbct_series(ct, **scan), tmp_path / "cbct"), write([*ct, drawn], tmp_path / "plan")
    return contour_folder(*folders, tmp_path / "out", load_protocols().values(), CPU, engine=engine or Engine())


@pytest.mark.parametrize("position", ["HFS", "FFDL"])
def test_itk_takes_each_point_of_the_scan_to_the_plan_by_the_written_field(tmp_path, position):
    to_phantom = FAR_AWAY.copy()
    to_phantom[:3, :3] = Rotation.from_euler("xyz", (2, -1, 3), degrees=True).as_matrix()
    run(tmp_path, anatomy=anatomy(27), shared_frame=False, to_phantom=to_phantom, position=position)
    transform = sitk.DisplacementFieldTransform(
        sitk.ReadImage(tmp_path / "out/deformation.mha", sitk.sitkVectorFloat64)
    )

    def in_plan(point):
        return np.array(transform.TransformPoint(np.linalg.solve(to_phantom, [*point, 1])[:3].tolist()))

    assert max(np.linalg.norm(in_plan(centre) - centre) for centre, _ in BONES) < 1
    assert np.linalg.norm(in_plan(np.add(CENTRE, (0, -27, 0))) - CENTRE) == pytest.approx(22, abs=1.5)
    for corner in Folder.read(tmp_path / "cbct").series().volume.grid.corners_mm:
        assert np.linalg.norm(transform.TransformPoint(corner) - (to_phantom @ [*corner, 1])[:3]) < 10


def test_an_organ_that_the_scan_does_not_show_stays_with_the_match_and_says_so(tmp_path):
    report = run(tmp_path, anatomy=anatomy(22, hu=-90))
    bladder, prostate = report["organs"]["Bladder"], report["organs"]["Prostate"]
    assert bladder["volume_cc"] == pytest.approx(cc(22), rel=0.02)
    assert bladder["change_from_plan"]["dice"] > 0.99
    assert prostate["uncertainty_mm"] < 3 < bladder["uncertainty_mm"]
    [doubt] = [finding for finding in report["findings"] if finding["code"] == "doubtful_contour"]
    assert (doubt["organ"], "stays with the treatment match" in doubt["message"]) == ("Bladder", True)
    image = sitk.ReadImage(tmp_path / "out/uncertainty.mha")
    wall, bone = (image.EvaluateAtPhysicalPoint(point) for point in (np.add(CENTRE, (0, -22, 0)), (70.0, -17.0, 8.0)))
    assert bone < 1.5 < 3 < wall


def test_a_map_of_an_earlier_result_is_removed_and_another_programs_is_kept(tmp_path):
    run(tmp_path, anatomy=anatomy(22))
    folders = tmp_path / "cbct", tmp_path / "plan", tmp_path / "out", load_protocols().values(), CPU
    contour_folder(*folders, engine=Engine("rigid"))
    assert sorted(path.name for path in (tmp_path / "out").glob("*.mha")) == ["deformation.mha"]
    sitk.WriteImage(sitk.Image(2, 2, 2, sitk.sitkUInt8), theirs := tmp_path / "out/deformation.mha")
    with pytest.raises(InputError, match=r"deformation\.mha was not written by Interfraction"):
        contour_folder(*folders)
    assert sitk.ReadImage(theirs).GetSize() == (2, 2, 2)
