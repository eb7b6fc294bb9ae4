import json

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from interfraction.errors import InputError
from interfraction.formats.nifti import read_nifti
from interfraction.learning.cohort import ContouredScan, for_site
from interfraction.learning.dicom_cohort import dicom_sources
from interfraction.learning.fitting import hold_out
from interfraction.learning.nifti_cohort import nifti_sources
from interfraction.learning.reviewed_cohort import reviewed_sources
from interfraction.protocols import load_protocols
from interfraction.qa.metrics import volume_and_centroid
from interfraction.settings import Node
from interfraction.studies.design import Setting, make_folds
from tests.kit.clinic import contour
from tests.kit.cohort import PELVIS, contoured
from tests.kit.objects import Case, cbct_series, ct_series, rtstruct, write


def listed(sources):
    return sorted((source.patient, source.is_cbct, source.organs) for source in sources)


def test_a_structure_set_labels_the_series_that_it_names_and_ours_labels_nothing(tmp_path):
    case = Case()
    contour(case, tmp_path)
    write(contoured(cbct_series(case.ct, day="20260310"), 27, ["Bladder"]), tmp_path / "plan")
    sources = dicom_sources(tmp_path, PELVIS, Node())
    assert listed(sources) == [
        ("PHANTOM-1", False, ("Bladder", "Prostate", "Rectum")),
        ("PHANTOM-1", True, ("Bladder",)),
    ]
    assert sources[1].with_plan().ct.header.series_uid == case.ct[0].SeriesInstanceUID


def test_two_opinions_on_one_scan_are_refused_unless_one_is_approved(tmp_path):
    ct = ct_series()
    first, second = contoured(ct, 27)[-1], contoured(ct, 25, ["Bladder"])[-1]
    with pytest.raises(InputError, match="label the same scan differently"):
        dicom_sources(write([*ct, first, second], tmp_path / "a"), PELVIS, Node())
    second.ApprovalStatus = "APPROVED"
    assert dicom_sources(write([*ct, first, second], tmp_path / "b"), PELVIS, Node())[0].organs == ("Bladder",)


def test_only_approved_scans_in_the_database_are_training_data(clinic):
    case = Case()
    other = cbct_series(case.ct, day="20260310")
    clinic.take(*case.plan_objects, *case.cbct, *other, rtstruct(other))
    clinic.take(contoured(case.cbct, 25, ["Bladder"])[-1], reviewed_by="Physicist")
    clinic.work()
    plan, scan = reviewed_sources(clinic.database, PELVIS)
    volume, structures = scan.load()
    assert (plan.is_cbct, scan.is_cbct, scan.with_plan().rtstruct.label) == (False, True, "Plan")
    assert volume_and_centroid(structures["Bladder"], volume.grid)[0] == pytest.approx(65.4, rel=0.01)


def test_an_nnunet_folder_in_ras_gives_the_same_place_in_the_patient(tmp_path):
    labels = np.zeros((20, 30, 40), np.uint8)
    labels[5:10, 10:20, 4:12] = 2
    for name in ("P07_plan", "P07_cbct2", "prostate_008"):
        for array, file in (
            (labels, f"labelsTr/{name}.nii.gz"),
            (labels * 500.0 - 1000, f"imagesTr/{name}_0000.nii.gz"),
        ):
            image = sitk.GetImageFromArray(array)
            image.SetDirection((-1, 0, 0, 0, -1, 0, 0, 0, 1))
            image.SetSpacing((1, 2, 3))
            (tmp_path / file).parent.mkdir(exist_ok=True)
            sitk.WriteImage(image, tmp_path / file)
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "rectum": 1, "urinary_bladder": 2}}))
    sources = nifti_sources(tmp_path, PELVIS)
    assert listed(sources) == [
        (name, is_cbct, ("Bladder",)) for name, is_cbct in (("P07", False), ("P07", True), ("prostate_008", False))
    ]
    scan, structures = sources[0].load()
    volume_cc, centroid = volume_and_centroid(structures["Bladder"], scan.grid)
    assert (volume_cc, centroid.tolist()) == (pytest.approx(2.4, rel=0.01), pytest.approx([-7.5, -29, 21], abs=0.05))
    assert scan.array[7, 15, 32] == 0
    with pytest.raises(InputError, match="not a NIfTI"):
        read_nifti(tmp_path / "dataset.json")


def source(patient, is_cbct, number, organs=("Bladder",)):
    return ContouredScan(str(patient), is_cbct, organs, f"{patient}-{is_cbct}-{number}", "", None)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=3, max_size=25), st.integers(0, 99))
def test_no_patient_is_ever_on_both_sides_of_a_split(counts, seed):
    counts = [(1, 1)] * 3 + counts
    sources = [source(p, kind == 0, k) for p, both in enumerate(counts) for kind in (0, 1) for k in range(both[kind])]
    folds = make_folds(sources, 3, seed)
    splits = [(fold.training(Setting(99, 99, False)), fold.test) for fold in folds] + [hold_out(sources, seed)]
    assert all(not {s.patient for s in trained} & {s.patient for s in tested} for trained, tested in splits)
    assert sorted(s.key for fold in folds for s in fold.test) == sorted(s.key for s in sources if s.is_cbct)


def test_a_whole_and_its_parts_are_never_learnt_together():
    parts, whole = ("Stomach", "Duodenum", "Liver"), ("Stomach_Duo", "Liver")
    for drawn, expected in (((parts, parts, whole), parts), ((parts, whole, whole), whole)):
        sources = [source(k, True, 0, organs) for k, organs in enumerate(drawn)]
        assert set(for_site(sources, load_protocols()["pancreas"], False)[1]) == set(expected)
