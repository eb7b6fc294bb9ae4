"""The way back from a planning system, and a person's decisions."""

from functools import partial

import numpy as np
import pydicom
import pytest

from interfraction.clinic.review.resolving import resolve
from interfraction.clinic.review.reviewing import approve, remark_on, versions_of, withdraw
from interfraction.db import views
from interfraction.errors import InputError
from interfraction.protocols import load_protocols
from tests.kit.coarse import HEIGHTS, Case, cbct_series, ct_series
from tests.kit.objects import contour, reg, rtstruct, under_new_uids
from tests.kit.phantom import organ_contours, phantom_hu
from tests.kit.programs import assert_refused, interfraction
from tests.kit.rows import reviewed_organs

pytestmark = pytest.mark.usefixtures("no_deformation")


def remarks(clinic):
    with clinic.database.read() as session:
        (scan,) = views.all_scans(session)
        return [remark_on(version, scan, list(load_protocols().values())).words for version in versions_of(scan)]


def accuracy(clinic):
    return {row.organ: row.verdict == "unchanged" for row in reviewed_organs(clinic)}


def edited(path):
    """As a planning system would send it back: a new object, with the bladder 2 mm to the left."""
    dataset = pydicom.dcmread(path)
    dataset.update(
        {"SOPInstanceUID": pydicom.uid.generate_uid(), "Manufacturer": "Eclipse", "ApprovalStatus": "APPROVED"}
    )
    for loop in dataset.ROIContourSequence[0].ContourSequence:
        loop.ContourData = contour(
            np.reshape(loop.ContourData, (-1, 3)).astype(float) + np.array([2, 0, 0])
        ).ContourData
    return dataset


def test_what_comes_back_is_a_version_and_is_truth_only_when_a_person_says_so(node):
    ct = ct_series()
    case = Case(ct, cbct=cbct_series(ct, anatomy=partial(phantom_hu, bladder_radius=22)))
    node.take(*case.plan_objects, *case.cbct)
    (scan,) = node.work()
    node.receive([rtstruct(case.cbct, organ_contours(HEIGHTS)), edited(scan["rtstruct"]), edited(scan["rtstruct"])])
    assert (node.work(), accuracy(node)) == ([scan], {})
    assert remarks(node) == [
        "",
        "Looks like a copy of the planning contours.",
        "Differs from the automatic contours in Bladder.",
    ]
    review = partial(interfraction, "review", scan["scan"], "--home", node.home.path)
    assert_refused(review("--approve"), "choose one with --version")
    assert "A. Physicist" in review("--approve", "--version", 3, "--by", "A. Physicist").stdout
    assert node.status()[0]["approved_by"] == "A. Physicist"
    assert accuracy(node) == {"Bladder": False, "Rectum": True, "Prostate": True}
    approve(node.database, scan["scan"], "Another", 1)
    assert accuracy(node) == {"Bladder": True, "Rectum": True, "Prostate": True}
    withdraw(node.database, scan["scan"])
    assert (node.status(), accuracy(node)) == ([scan], {})


def test_only_a_finished_scans_current_contours_can_be_approved(clinic):
    case = Case()
    clinic.take(*case.plan_objects, *case.cbct[:-1])
    scan_id = clinic.status()[0]["scan"]
    with pytest.raises(InputError, match="is queued"):
        approve(clinic.database, scan_id, "Physicist")
    clinic.work()
    clinic.take(case.cbct[-1])
    clinic.work()
    for by, number, words in (("Physicist", 1, "superseded"), ("Physicist", 3, "no version 3"), (" ", 2, "name")):
        with pytest.raises(InputError, match=words):
            approve(clinic.database, scan_id, by, number)


def test_the_reg_and_contours_of_a_second_export_reach_the_one_scan(clinic):
    ct = ct_series()
    cbct = cbct_series(ct, shared_frame=False)
    clinic.take(*ct, rtstruct(ct), *cbct)
    (first,) = clinic.work()
    again = under_new_uids(cbct, FrameOfReferenceUID=pydicom.uid.generate_uid())
    clinic.take(*again, reg(ct, again, np.eye(4)))
    (second,) = clinic.work()
    assert (first["match"], second["match"], second["scan"]) == ("images", "reg", first["scan"])
    clinic.take(rtstruct(cbct), reviewed_by="Physicist")
    assert [scan["approved_by"] for scan in clinic.work()] == ["Physicist"]


def test_a_person_vouches_for_a_new_linac_and_a_changed_name(clinic):
    case = Case()
    cbct = cbct_series(case.ct, False, ManufacturerModelName="Next Year's", PatientName="Married^Asymmetric")
    clinic.take(*case.plan_objects, *cbct, reg(case.ct, cbct, np.eye(4)))
    resolve = partial(interfraction, "resolve", clinic.status()[0]["scan"], "--home", clinic.home.path)
    assert "patient name differs" in resolve("--cbct").stdout
    assert "is queued" in resolve("--same-patient").stdout
    assert clinic.work()[0]["state"] == "done"


def test_a_series_corrected_and_sent_again_replaces_the_first(clinic):
    case = Case()
    wrong = under_new_uids(case.cbct, SeriesInstanceUID=case.cbct[0].SeriesInstanceUID, PatientName="Mis^Spelt")
    wrong[10].PixelData = wrong[3].PixelData
    clinic.take(*case.plan_objects, *wrong)
    clinic.take(*case.cbct)
    (held,) = clinic.work()
    resolve(clinic.database, held["scan"], keep_latest=True)
    assert (held["state"], clinic.work()[0]["state"]) == ("held", "done")
