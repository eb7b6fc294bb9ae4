"""Unusual contours have their right volume, and one odd ROI stops nothing and is named."""

import json

import numpy as np
import pytest
import torch
from pydicom import uid
from scipy.spatial.transform import Rotation

from interfraction.db.contours import contour_row, structures_of
from interfraction.db.models import StoredStructureSet
from interfraction.errors import InputError
from interfraction.formats.dicom.rtstruct import read_rtstruct
from interfraction.formats.dicom.series import read_series
from interfraction.formats.dicom.write_rtstruct import build_rtstruct
from interfraction.pipeline.plan import prepare_plan
from interfraction.protocols import Role, load_protocols
from tests.kit.courses import Patient, ball
from tests.kit.objects import HEIGHTS, Case, contour, ct_series, item, rtdose, rtplan, rtstruct, write
from tests.kit.phantom import VOLUMES_CC, circle, organ_contours, sphere_contours
from tests.kit.programs import interfraction
from tests.kit.routes import through_every_route

EVEN = np.arange(-30, 31, 3)
UNEVEN = np.r_[-30:-10:5, -10:10:2.5, 10:31:5]
CC_PER_MM = np.pi * 0.1
TILTED = [Rotation.from_euler("x", 20, degrees=True).apply(circle(0, 0, z, 15)) for z in (-3, 0, 3)]


def small_ct(heights=EVEN):
    return ct_series(heights=heights, shape=(40, 40), spacing=(2.0, 2.0))


def cylinder(heights, x=0):
    return [circle(x, 0, z, 10) for z in heights]


def slabbed(heights, slabs_mm):
    loops = list(map(contour, cylinder(heights)))
    for loop, slab_mm in zip(loops, np.resize(slabs_mm, len(loops)), strict=True):
        loop.update({"ContourSlabThickness": str(slab_mm)} if slab_mm else {})
    return loops


def in_another_frame(rs, *places):
    rs.ReferencedFrameOfReferenceSequence.insert(0, item(FrameOfReferenceUID=(frame := uid.generate_uid())))
    for place in places:
        rs.StructureSetROISequence[place].ReferencedFrameOfReferenceUID = frame
    return rs


def measured(folder, ct, rs):
    """The volumes by `compare` and by `dvh`, each with what it remarked."""
    rs_file, dose_file = (next(write([o], folder / o.Modality).iterdir()) for o in (rs, rtdose(ct, rtplan(rs), size=2)))
    commands = ("compare", rs_file, rs_file, "--image", write(ct, folder / "ct")), ("dvh", rs_file, dose_file)
    for outcome in (interfraction(*command, "--json") for command in commands):
        yield {name: row["volume_cc"] for name, row in json.loads(outcome.stdout).items()}, outcome.stderr


def prepared(ct, rs, **choices):
    return prepare_plan(read_series(ct), read_rtstruct(rs), load_protocols().values(), torch.device("cpu"), choices)


def interpolated(kind):
    return [contour(loop, kind if k % 5 else "CLOSED_PLANAR") for k, loop in enumerate(cylinder(EVEN[5:16]))]


@pytest.mark.parametrize(
    ("heights", "loops", "length_mm"),
    [
        pytest.param(EVEN, interpolated("INTERPOLATED_PLANAR"), 33, id="interpolated"),
        pytest.param(EVEN, interpolated("closed planar"), 33, id="misspelt type"),
        pytest.param(EVEN, slabbed(EVEN[5:16], 5), 35, id="overlapping slabs"),
        pytest.param(EVEN, slabbed([0, 6, 12], 3), 9, id="separate slabs"),
        pytest.param(EVEN, slabbed([0, 9, 18], [2, 4, 6]), 12, id="separate slabs that differ"),
        pytest.param(EVEN, slabbed(EVEN[5:16], [5] + [0] * 10), 34, id="one slab stated"),
        pytest.param(UNEVEN, slabbed(UNEVEN[2:-2], [5] * 2 + [2.5] * 9 + [5] * 2), 45, id="slabs that vary"),
        pytest.param(UNEVEN, cylinder(UNEVEN[3:-3]), 35, id="one coarse slice at each end"),
        pytest.param(UNEVEN, cylinder(UNEVEN[4:-4]), 25, id="ends where the pitch changes"),
        pytest.param(UNEVEN, cylinder([-10, -7.5, -5, -2.5, 2.5]), 11.25 + 2.5, id="uneven, with an island"),
        pytest.param(UNEVEN, cylinder([20]), 5, id="one coarse slice"),
        pytest.param(UNEVEN, cylinder(np.arange(-20, 21, 5)), 45, id="every coarse plane"),
        pytest.param(EVEN, cylinder([0, 3, 6, 9, 15]), 15, id="even, with an island"),
    ],
)
def test_a_cylinder_has_its_volume_by_every_command(tmp_path, heights, loops, length_mm):
    ct = small_ct(heights)
    rs = rtstruct(ct, {"Bladder": loops, "Body": [circle(0, 0, z, 40) for z in heights]})
    for volumes_cc, remarks in measured(tmp_path, ct, rs):
        assert (volumes_cc["Bladder"], remarks) == (pytest.approx(CC_PER_MM * length_mm, rel=0.01), "")
    assert prepared(ct, rs).structures[0][1].volume_cc == pytest.approx(CC_PER_MM * length_mm, rel=0.01)


def test_dvh_says_when_only_the_scan_can_tell_uneven_slices_from_an_island(tmp_path):
    ct = small_ct(UNEVEN)
    volumes_cc, remarks = zip(*measured(tmp_path, ct, rtstruct(ct, {"Bladder": cylinder(UNEVEN[3:-3])})), strict=True)
    assert [row["Bladder"] for row in volumes_cc] == pytest.approx([CC_PER_MM * 35] * 2, rel=0.01)
    assert (remarks[0], "'Bladder' has unevenly spaced planes" in remarks[1]) == ("", True)


def test_slabs_that_differ_survive_the_database_and_an_export():
    ct = small_ct()
    drawn = read_rtstruct(rtstruct(ct, {"Seeds": slabbed([0, 9, 18], [2, 0, 6])})).structures["Seeds"]
    (stored,) = structures_of(StoredStructureSet(contours=[contour_row(drawn)]))
    exported = read_rtstruct(build_rtstruct([stored], read_series(ct), "Test")).structures["Seeds"]
    assert (exported.slab_mm, len(exported.contours)) == ((2, 0, 6), 3)


def test_compare_and_dvh_name_each_odd_roi_and_measure_the_rest(tmp_path):
    ct, bent = small_ct(), circle(0, 0, 0, 20)
    bent[:, 2] = bent[:, 0] * bent[:, 1] / 10
    drawn = {"MR1": cylinder([0]), "MR2": cylinder([3]), "Bladder": cylinder(EVEN[5:16]), "Bent": [bent]}
    drawn |= {"Spline": interpolated("SPLINE"), "Node": cylinder([0, 3]), "Other": cylinder([0, 3, 6])}
    rs = in_another_frame(rtstruct(ct, drawn | {"Copy": drawn["Bladder"]}), 0, 1)
    rs.StructureSetROISequence[-2].ROIName, rs.StructureSetROISequence[-1].ROIName = "Node", "Bladder"
    for volumes_cc, remarks in measured(tmp_path, ct, rs):
        del volumes_cc["Spline"]
        lengths_mm = {name: cc / CC_PER_MM for name, cc in volumes_cc.items()}
        assert lengths_mm == pytest.approx({"Bladder": 33, "Node #6": 6, "Node #7": 9}, rel=0.01)
        assert all(words in remarks for words in ("'MR1'", "'MR2'", "'Bent'", "'Node'", "'Spline' is read without 8"))


@pytest.mark.usefixtures("no_deformation")
def test_a_plan_with_odd_rois_is_contoured_by_every_route(tmp_path):
    ct = ct_series()
    couch = [circle(0, 100, z, 8) for z in np.arange(-88.5, 90, 3)]
    odd = {"GTV_MR": cylinder([1.5]), "Empty_MR": [], "GTV_tilted": TILTED, "Liege": couch}
    odd["GTV_far"] = sphere_contours((0, 0, 65), 12, np.arange(55.5, 75, 3))
    rs = in_another_frame(rtstruct(ct, odd | organ_contours(HEIGHTS), {"Liege": ""}), 0, 1)
    outcome = through_every_route(Case(ct, rs), tmp_path)
    assert outcome.volumes_cc.pop("Liege")
    assert outcome.volumes_cc == pytest.approx(VOLUMES_CC, rel=0.05)
    named = {row["message"].split("'")[1]: row["severity"] for row in outcome.report["findings"]}
    assert named == dict.fromkeys(odd, "warning") | {"Liege": "note", "Empty_MR": "note"}


def test_of_two_rois_with_an_organs_name_only_a_person_picks_one():
    ct = small_ct()
    rs = rtstruct(ct, {"Bladder": cylinder([0, 3]), "Again": cylinder([0, 3, 6]), "Prostate": cylinder([0], 30)})
    rs.StructureSetROISequence[1].ROIName = "Bladder"
    plan = prepared(ct, rs)
    assert [match.name for match, _ in plan.structures if match.role is Role.ORGAN] == ["Prostate"]
    assert "'Bladder #1' and 'Bladder #2'" in plan.findings[0].message
    volumes_cc = {match.name: shape.volume_cc for match, shape in prepared(ct, rs, Bladder="Bladder #2").structures}
    assert volumes_cc["Bladder"] == pytest.approx(CC_PER_MM * 9, rel=0.01)


@pytest.mark.parametrize(
    ("drawn", "is_listed", "is_refused"),
    [
        ({"Bladder": cylinder(range(0, 45, 3))}, False, True),
        ({"Unknown": cylinder(range(0, 45, 3))}, False, True),
        ({"Liege": cylinder(range(-45, 45, 3)), "Body": cylinder(range(-30, 45, 3))}, False, True),
        ({"Bladder": cylinder(range(0, 45, 3)), "Rectum": cylinder(range(0, 45, 3), 30)}, True, True),
        ({"Liege": cylinder(range(-45, 45, 3))}, False, False),
        ({"Bladder": cylinder(range(0, 45, 3))}, True, False),
    ],
)
def test_contours_beyond_the_ct_refuse_it_if_they_show_lost_slices(drawn, is_listed, is_refused):
    ct = small_ct()
    rs = rtstruct(ct, drawn | {"Prostate": cylinder([0, 3])})
    if not is_listed:
        del rs.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence
    if is_refused:
        with pytest.raises(InputError, match="beyond the planning CT's slices; send the series again"):
            prepared(ct, rs)
    else:
        assert [repr(min(drawn)) in finding.message for finding in prepared(ct, rs).findings] == [True]


def test_approved_contours_are_used_without_their_odd_rois(clinic):
    patient = Patient(clinic, {"Prostate": ball(), "GTV": ball((30, 0, 0))})
    patient.treat(patient.plan_objects, scan := patient.scan(1))
    drawn = {"GTV_MR": ball(), "Prostate": ball(radius=20), "GTV": [3 * loop for loop in TILTED]}
    clinic.take(in_another_frame(rtstruct(scan, drawn), 0), reviewed_by="A physicist")
    (status,) = patient.work()
    assert status["organs"]["Prostate"]["volume_cc"] == pytest.approx(4 / 3 * np.pi * 8, rel=0.05)
    named = [row["message"].split("'")[1] for row in status["findings"] if row["code"] == "unusual_roi"]
    assert named == ["GTV_MR", "GTV"]
