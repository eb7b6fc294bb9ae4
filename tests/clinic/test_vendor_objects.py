"""Real objects from Varian, Elekta and XiO systems."""

import pytest

from interfraction.formats.dicom.files import read_file
from interfraction.formats.dicom.rtdose import read_rtdose
from tests.kit.programs import run
from tests.kit.rows import all_rows

PLAIN_REASONS = ("no dose grid", "no closed contours", "no treatment beam", "waiting for the CT")


@pytest.mark.parametrize("by_network", [False, True], ids=["import", "C-STORE"])
def test_every_vendor_object_is_read_or_plainly_set_aside(node, reference, by_network):
    files = sorted(reference("vendor").rglob("*.dcm"))
    if by_network:
        run("dcmsend", "-nuc", "+f", "127.0.0.1", node.port, *files)
        node.go_quiet()
    else:
        assert node.take_files(reference("vendor")).refused == []
    objects = all_rows(node)["objects"]
    assert {row["uid"] for row in objects} == {read_file(file).SOPInstanceUID for file in files}
    assert {row["kind"] for row in objects} == {"ct", "structures", "registration", "plan", "dose", "record"}
    assert [reason for reason in node.set_aside() if not any(words in reason for words in PLAIN_REASONS)] == []
    assert set(node.states()) == {"held"}
    whole = [scan for scan in node.status() if scan["reason"].startswith("No plan has come")]
    assert len(whole) == 1  # the OBI phantom; the other scans are single slices


def test_the_analytic_dose_has_its_known_gradient(reference):
    _, dose = read_rtdose(read_file(reference("vendor/nelms/Linear_AntPost_1mm_Aligned.dcm")))
    assert abs(dose.array[25, 20, 25] - dose.array[25, 30, 25]) == pytest.approx(10, abs=0.01)
