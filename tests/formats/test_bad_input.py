"""Input that must be refused or held with its cause, by `contour`, `import` and C-STORE alike."""

import numpy as np
import pytest
from pydicom import uid
from pynetdicom import AE, _config

from interfraction.errors import InputError
from tests.kit.clinic import contour
from tests.kit.objects import HEIGHTS, Case, cbct_series, ct_series, encoded, rtstruct, write
from tests.kit.programs import storescu

SHORT = HEIGHTS[14:26]


def short_case():
    """A fault in the headers needs few slices."""
    ct = ct_series(heights=SHORT)
    return Case(ct, cbct=cbct_series(ct, heights=SHORT))


def another_patient_id(case):
    case.cbct = cbct_series(case.ct, heights=SHORT, PatientID="SOMEBODY-ELSE")
    return "another patient"


def another_name_under_the_same_id(case):
    case.cbct = cbct_series(case.ct, heights=SHORT, PatientName="Somebody^Else")
    return "another patient than the plan: the patient name differs"


def another_body_under_the_same_name(case):
    def anatomy(points):
        x, y, z = np.moveaxis(points, -1, 0)
        return np.where(np.hypot(x / 108, y / 78) < 1, 150 * np.sin(x / 5) * np.sin(y / 6) * np.sin(z / 4), -1000)

    case.ct = ct_series()
    case.rs, case.cbct = rtstruct(case.ct), cbct_series(case.ct, anatomy=anatomy)
    return "anatomy does not match"


def a_missing_slice(case):
    del case.cbct[6]
    return "Slice at z = 1.5 mm is missing"


def a_missing_run_of_slices(case):
    del case.cbct[6:9]
    return "3 slices between z = -1.5 and 10.5 mm are missing"


def a_missing_end_of_the_planning_ct(case):
    del case.ct[-1]
    return "planning CT lacks 1 of"


def two_slices_in_one_place(case):
    rival = cbct_series(case.ct, heights=SHORT, SeriesInstanceUID=case.cbct[0].SeriesInstanceUID)[6]
    rival.PixelData = case.cbct[3].PixelData
    case.cbct.append(rival)
    return "Two different slices lie at z = 1.5 mm"


FAULTS = [
    another_patient_id,
    another_name_under_the_same_id,
    another_body_under_the_same_name,
    a_missing_slice,
    a_missing_run_of_slices,
    a_missing_end_of_the_planning_ct,
    two_slices_in_one_place,
]


@pytest.mark.parametrize("spoil", FAULTS)
def test_contour_refuses_and_writes_nothing(spoil, tmp_path):
    case = short_case()
    with pytest.raises(InputError, match=spoil(case)):
        contour(case, tmp_path)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("by_network", [False, True], ids=["import", "C-STORE"])
@pytest.mark.parametrize("spoil", FAULTS)
def test_the_node_holds_the_scan_and_keeps_every_object(spoil, by_network, node, tmp_path):
    case = short_case()
    cause, folder = spoil(case), write(case.plan_objects + case.scan_objects, tmp_path / "in")
    if by_network:
        storescu(node.port, folder)
        node.go_quiet()
    else:
        node.take_files(folder)
    (scan,) = node.work()
    assert (scan["state"], scan["rtstruct"]) == ("held", None)
    assert cause in scan["reason"]
    assert len(list(node.home.archive.rglob("*.dcm"))) == len(list(folder.iterdir()))


def test_a_late_slice_heals_a_held_scan(clinic):
    case = Case()
    late = case.cbct.pop(20)
    clinic.take(*case.plan_objects, *case.cbct)
    clinic.take(late)
    assert clinic.work()[0]["state"] == "done"


@pytest.mark.parametrize("kept", [0, 60, 140, 400, 700, 5000, -1])
def test_contour_refuses_a_slice_cut_anywhere(kept, tmp_path):
    case = short_case()
    content = encoded(case.cbct.pop())[:kept]
    (write([], tmp_path / "cbct") / "last.dcm").write_bytes(content)
    with pytest.raises(InputError, match=r"last\.dcm: .*truncated"):
        contour(case, tmp_path)


def test_contour_refuses_a_slice_cut_just_before_its_pixels(tmp_path):
    case = short_case()
    del case.cbct[-1].PixelData
    with pytest.raises(InputError, match="ends before its pixels"):
        contour(case, tmp_path)


@pytest.mark.parametrize("share", [0.02, 0.3, 0.7, 0.999])
def test_contour_refuses_a_truncated_structure_set(share, tmp_path):
    case = Case()
    content = encoded(case.rs)
    case.rs = content[: int(share * len(content))]
    with pytest.raises(InputError, match="truncated"):
        contour(case, tmp_path)


def test_a_structure_set_of_another_patient_or_frame_is_refused(tmp_path):
    ct = ct_series(heights=SHORT)
    with pytest.raises(InputError, match="another patient"):
        contour(Case(ct, rtstruct(ct, PatientID="SOMEBODY-ELSE")), tmp_path / "patient")
    elsewhere = rtstruct(ct_series(heights=SHORT, SeriesInstanceUID=ct[0].SeriesInstanceUID))
    with pytest.raises(InputError, match="another frame"):
        contour(Case(ct, elsewhere), tmp_path / "frame")


def store_as_it_is(node, path, monkeypatch):
    """dcmtk will not send a damaged file."""
    monkeypatch.setattr(_config, "STORE_SEND_CHUNKED_DATASET", True)
    sender = AE()
    sender.add_requested_context(uid.CTImageStorage, uid.ImplicitVRLittleEndian)
    association = sender.associate("127.0.0.1", node.port)
    status = association.send_c_store(path)
    association.release()
    return status


def test_the_node_refuses_a_truncated_slice_and_holds_its_scan(node, tmp_path, monkeypatch):
    case = short_case()
    (tmp_path / "cut").write_bytes(encoded(case.cbct.pop())[:5000])
    node.take(*case.plan_objects, *case.cbct)
    status = store_as_it_is(node, tmp_path / "cut", monkeypatch)
    assert (status.Status, "truncated" in status.ErrorComment) == (0xC000, True)
    node.go_quiet()
    assert "truncated" in node.status()[0]["reason"]


def test_what_cannot_be_written_is_never_acknowledged(node, tmp_path, monkeypatch):
    (tmp_path / "whole").write_bytes(encoded(ct_series()[0]))
    node.home.inbox.rmdir()
    assert store_as_it_is(node, tmp_path / "whole", monkeypatch).Status == 0xA700
