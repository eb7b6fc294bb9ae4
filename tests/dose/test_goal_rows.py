"""Goals are judged on 100 cc whose dose falls evenly from 60 to 40 Gy, under a prescription of 50 Gy."""

from dataclasses import replace

import pytest

from interfraction.dose.dvh import SHARES, Dvh
from interfraction.dose.goals import goal_rows, unjudged_rows
from interfraction.dose.record import HOT_CC, DoseRecord, OrganDose
from interfraction.protocols import load_protocols
from interfraction.protocols.goals import parse_goal
from interfraction.reports.dose import goal_table

RAMP = Dvh(100, 50, 60 - 20 * SHARES)
HALFWAY = OrganDose(False, False, RAMP, RAMP, RAMP.times(0.5), RAMP)


def judged(line, name="Liver", prescribed_gy=50, **changes):
    record = DoseRecord(True, {name: replace(HALFWAY, **changes)}, prescribed_gy=prescribed_gy)
    (row,) = goal_rows(record, [parse_goal(f"{name}: {line}")], load_protocols()["pancreas"])
    return row


@pytest.mark.parametrize(
    ("line", "whole", "so_far", "state"),
    [
        ("Dmax <= 60 Gy", 60, 30, "Met"),
        ("Dmax < 60 Gy", 60, 30, "Missed, as planned"),
        ("Dmin >= 40 Gy", 40, 20, "Met"),
        ("V70Gy > 0 cc", 0, 0, "Missed, as planned"),
        ("D95% >= 80%", 82, 41, "Met"),
        ("Dmax <= 107%", 120, 60, "Missed, as planned"),
        ("V90% >= 70%", 75, 0, "Met"),
        ("V50% < 90 cc", 100, 50, "Missed, as planned"),
    ],
)
def test_each_metric_has_its_analytic_value(line, whole, so_far, state):
    row = judged(line)
    assert (row.planned, row.today, row.projected, row.accumulated) == pytest.approx((whole, whole, whole, so_far))
    assert row.state == state


def test_a_truncated_organ_has_a_maximum_but_no_minimum():
    lines = "Dmax < 62 Gy", "V110% < 30 cc", "Dmin > 30 Gy", "V90% > 70%"
    assert [judged(line, truncated=True).state for line in lines] == ["Met"] * 2 + ["Unknown today"] * 2


@pytest.mark.parametrize("kind", ["planned", "today"])
def test_the_minimum_is_unknown_if_any_point_is_beyond_the_dose_grid(kind):
    assert judged("Dmin < 45 Gy", **{kind: replace(RAMP, outside_cc=0.1)}).state == "Unknown"


def test_a_relative_level_is_compared_in_gy_with_the_dose_at_the_rim():
    cut = replace(RAMP, outside_cc=30)
    assert [judged("V110% < 30%", planned=cut, rim_gy=gy).state for gy in (27, 28)] == ["Met", "Not checked"]


@pytest.mark.parametrize(("line", "summed"), [("Dmax < 62 Gy", 63), ("Dmax < 124%", 126)])
def test_the_daily_maxima_of_the_gut_are_summed(line, summed):
    row = judged(line, "Stomach", summed_gy=[63 - cc for cc in HOT_CC])
    assert (row.summed, row.state) == (summed, "Over the limit")


def test_a_relative_goal_names_its_prescription_or_is_not_checked():
    row = judged("D95% >= 80%", today=RAMP.times(0.9))
    assert goal_table([row]).rows[0][1] == "D95% ≥ 80 % (prescribed 50 Gy)"
    assert "D95% is 73.8 % of the prescription today" in row.finding.message
    row = judged("V200% < 50%", prescribed_gy=None)
    assert (row.state, row.planned, row.finding.code) == ("Not checked", None, "goal_unchecked")


def test_a_goal_on_an_absent_organ_is_not_checked():
    record = DoseRecord(True, {"Liver": HALFWAY}, prescribed_gy=50)
    (row,) = unjudged_rows(record, [parse_goal("Liver, Stomach: Dmax < 200%")], each_named=True)
    assert (row.organ, row.state) == ("Stomach", "Not checked")
