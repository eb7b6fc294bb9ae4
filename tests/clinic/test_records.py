import json

import pytest

from interfraction.clinic.course import Basis, build_course
from interfraction.clinic.status import fraction_label
from interfraction.db import views
from interfraction.formats.dicom.rtrecord import DeliveredBeam
from tests.kit.coarse import Case, cbct_series
from tests.kit.objects import record, reference, rtplan
from tests.kit.programs import interfraction


def labels(clinic):
    with clinic.database.read() as session:
        return [fraction_label(scan.fraction) for scan in views.all_scans(session)]


def test_records_give_true_numbers_and_show_the_days_with_no_scan(node):
    case = Case()
    plan = rtplan(case.rs)
    node.take(
        *case.plan_objects, *(image for day in ("09", "11", "12") for image in cbct_series(case.ct, day=f"202603{day}"))
    )
    days = [("20260311", 3), ("20260309", 1), ("20260310", 2), ("20260310", 2)]
    node.receive([*(record(plan, *day) for day in days), record(plan, "20260306", 1, delivery="TRMT_PORTFILM")])
    node.go_quiet()
    assert labels(node) == ["Scan day 1", "Scan day 2", "Scan day 3"]
    assert "waiting for its RT Plan" in " ".join(node.set_aside())
    node.take(plan)
    assert labels(node) == ["Fraction 1 of 20", "Fraction 3 of 20", "Scan day 3"]
    assert [(scan["fraction"], scan["fraction_is_recorded"]) for scan in node.status()] == [
        (1, True),
        (3, True),
        (3, False),
    ]
    assert ["no treatment beam" in reason for reason in node.set_aside()] == [True]
    listed = json.loads(interfraction("fractions", "PHANTOM-1", "--json", "--home", node.home.path).stdout)
    assert [(day["day"][-2:], day["fraction"], len(day["scans"])) for day in listed] == [
        ("09", 1, 1),
        ("10", 2, 0),
        ("11", 3, 1),
        ("12", None, 1),
    ]


def test_a_record_joins_the_scans_that_name_its_plan_and_no_other_patient_or_plan(clinic):
    case = Case()
    plan, other = rtplan(case.rs), rtplan(Case().rs)
    stranger = record(plan, "20260309", 9)
    stranger.PatientName = "Somebody^Else"
    clinic.take(*case.plan_objects, *cbct_series(case.ct, ReferencedInstanceSequence=[reference(plan)]))
    clinic.take(record(plan, "20260309", 4), record(other, "20260309", 17), stranger)
    assert (labels(clinic), len(clinic.set_aside())) == (["Fraction 4 of 20"], 2)


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        (["A1", "A2", "A5"], [1, 2, 5]),
        (["A7", "A8"], [7, 8]),
        (["A1", "A2", "B1", "B2"], [1, 2, 3, 4]),
        (["A1", "A2", "B3", "B4"], [1, 2, 3, 4]),
        (["A1 B1", "A2 B2", "A3"], [1, 2, 3]),
        (["A1", "B1", "A2", "B2"], [1, 2, 3, 4]),
        (["A1", "A2 A3", "A4"], [1, 2, 3, 4]),
        (["A1", "A0", "A3"], [1, 2, 3]),
    ],
    ids=["gap", "joined late", "replan", "revision", "two at once", "in turn", "two in a day", "unnumbered"],
)
def test_a_course_is_numbered_across_its_plans(days, expected):
    records = [
        DeliveredBeam(f"2026-03-{k + 10}T10:{minute}0:00", word[0], 1, int(word[1]) or None)
        for k, day in enumerate(days)
        for minute, word in enumerate(day.split())
    ]
    assert [item.number for item in build_course({}, records, []) if item.basis is Basis.RECORD] == expected


def test_a_replan_for_the_rest_of_the_course_keeps_its_end():
    records = [DeliveredBeam("2026-03-10", "A", 1, 12, 20), DeliveredBeam("2026-03-11", "B", 1, 1, 8)]
    assert [(item.number, item.total) for item in build_course({}, records, [])[-2:]] == [(12, 20), (13, 20)]
