"""What counts as one scan and as one patient: geometry, breathing phases and the issuer of an ID."""

from pathlib import Path

import numpy as np
import pytest
from pydicom import uid

from interfraction.clinic.lookup import find_scan
from interfraction.db.file_store import archived_series
from interfraction.formats.dicom.files import read_file
from interfraction.formats.dicom.header import Identity
from interfraction.formats.dicom.rtstruct import read_rtstruct
from tests.kit import objects
from tests.kit.courses import Patient
from tests.kit.objects import Case, cbct_series, ct_series, under_new_uids
from tests.kit.phantom import CENTROIDS_MM, phantom_hu
from tests.kit.programs import assert_refused, interfraction

OFFSETS_HU = 0, 30, 90  # of three phases, whose mean is 40


def brighter(hu):
    return lambda points: phantom_hu(points) + hu


def stored_hu(clinic, scan):
    with clinic.database.read() as session:
        return archived_series(clinic.home, find_scan(session, scan["scan"]).series.digests).volume.array


@pytest.mark.usefixtures("no_deformation")
def test_a_scan_exported_again_in_the_planning_frame_gets_contours_in_that_frame(clinic):
    ct, to_plan = ct_series(), np.eye(4)
    to_plan[:3, 3] = 0, 30, 0
    case = Case(ct, cbct=cbct_series(ct, shared_frame=False, to_phantom=to_plan))
    clinic.take(*case.plan_objects, *case.cbct, objects.reg(ct, case.cbct, to_plan))
    clinic.work()
    again = under_new_uids(case.cbct, FrameOfReferenceUID=ct[0].FrameOfReferenceUID)
    for image in again:
        image.ImagePositionPatient = objects.decimals(np.array(image.ImagePositionPatient, float) + to_plan[:3, 3])
    clinic.take(*again)
    places = {case.cbct[0].FrameOfReferenceUID: -to_plan[:3, 3], ct[0].FrameOfReferenceUID: 0}
    (scan,) = clinic.work()
    frame = next(s[0].FrameOfReferenceUID for s in (case.cbct, again) if s[0].SeriesInstanceUID == scan["series_uid"])
    drawn = read_rtstruct(dataset := read_file(Path(scan["rtstruct"])))
    assert dataset.ReferencedFrameOfReferenceSequence[0].FrameOfReferenceUID == frame
    centre = np.concatenate(drawn.structures["Prostate"].contours).mean(0)
    assert centre == pytest.approx(np.add(CENTROIDS_MM["Prostate"], places[frame]), abs=2)


@pytest.mark.parametrize("layout", ["one series", "a series for each phase"])
def test_a_4d_cbct_is_one_scan_of_the_average_of_its_phases(clinic, layout):
    patient, series = Patient(clinic), {"SeriesInstanceUID": uid.generate_uid()} if layout == "one series" else {}
    phases = [patient.scan(1, anatomy=brighter(hu), **series) for hu in OFFSETS_HU]
    (scan,) = patient.treat(patient.plan_objects, *phases)
    assert (scan["state"], stored_hu(clinic, scan)[0, 0, 0]) == ("done", -1000 + 40)


def test_the_latest_slices_of_an_incomplete_4d_cbct_are_never_mixed(clinic):
    patient, series_uid = Patient(clinic), uid.generate_uid()
    slices = [
        image for hu in OFFSETS_HU for image in patient.scan(1, anatomy=brighter(hu), SeriesInstanceUID=series_uid)
    ]
    (scan,) = patient.treat(patient.plan_objects, slices[:-3])
    assert (scan["state"], "4D" in scan["reason"]) == ("held", True)
    assert_refused(interfraction("resolve", scan["scan"], "--keep-latest", "--home", clinic.home.path), "4D")
    assert patient.treat(slices[-3:])[0]["state"] == "done"


def test_the_phases_of_a_4d_ct_are_not_held_as_scans(clinic):
    patient = Patient(clinic)
    like = patient._series | {"like": patient.ct[0], "FrameOfReferenceUID": patient.ct[0].FrameOfReferenceUID}
    phases = [ct_series(brighter(k + 1), SeriesDescription=f"{10 * k}%", **like) for k in range(10)]
    assert [scan["state"] for scan in patient.treat(patient.plan_objects, *phases, patient.scan(1))] == ["done"]


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 0, 2, 1), (0, 3, 1, 2)], ids=str)
def test_two_hospitals_patients_with_one_id_stay_apart(clinic, order):
    north = Patient(clinic, PatientID="12345", PatientName="North^A", IssuerOfPatientID="NORTH")
    south = Patient(clinic, PatientID="12345", PatientName="South^B", IssuerOfPatientID="SOUTH")
    south.shifts_mm, north.rs.IssuerOfPatientID, south.rs.IssuerOfPatientID = north.shifts_mm, "NORTH", "SOUTH"
    sent = north.plan_objects, south.plan_objects, north.scan(1), south.scan(2, IssuerOfPatientID="")
    for place in order:
        north.treat(sent[place])
    assert [(s["patient_id"], s["issuer"], s["state"]) for s in clinic.status()] == [
        ("12345", "NORTH", "done"),
        ("12345", "SOUTH", "done"),
    ]
    assert_refused(interfraction("fractions", "12345", "--home", clinic.home.path), "12345@NORTH")
    assert "2026-03-10" in interfraction("fractions", "12345@SOUTH", "--home", clinic.home.path).stdout


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("O'Neill^Ann", "ONEILL^ANN", True),
        ("O\u2019Neill^Ann", "O Neill^Ann^Marie", True),
        ("O\u02bcNeill^Ann", "ONeill^Ann", True),
        ("van der Berg^Anne-Marie", "Annemarie^Vanderberg", True),
        ("Müller^Jörg", "Mueller^Joerg", True),
        ("MU\u0308LLER^Jörg", "Mueller^Jorg", True),
        ("Strauß^René", "Strauss^Rene", True),
        ("Sørensen^Åse", "Soerensen^Aase", True),
        ("Sørensen^Ægir", "Sorensen^Aegir", True),
        ("Wałęsa^Đorđe", "Walesa^Djordje", True),
        ("Müller^Jörg", "Miller^Jörg", False),
        ("Müller^Jörg", "Mueller^Juergen", False),
        ("Doe^John", "Do^John", False),
        ("Smith^Ann^A", "Smith^Anna", False),
        ("O'Neill^Ann", "O'Brien^Ann", False),
        ("山田^太郎", "山田^花子", False),
    ],
)
def test_a_name_may_differ_in_its_spelling_alone(one, other, is_same):
    a, b = Identity("1", one), Identity("1", other)
    assert {a.conflict_with(b), b.conflict_with(a)} == {None if is_same else "patient name"}


def test_a_scan_whose_name_is_spelt_otherwise_is_not_held(clinic):
    patient = Patient(clinic, PatientName="O'Pruefer^Joerg")
    scan = patient.scan(1, PatientName="OPrüfer^Jörg", SpecificCharacterSet="ISO_IR 100")
    assert patient.treat(patient.plan_objects, scan)[0]["state"] == "done"
