"""DVHs against geometry, the analytic set of Nelms et al. and Eclipse."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from interfraction.dose.dvh import dvh_of
from interfraction.dose.samples import samples_of
from interfraction.imaging.grid import Grid, Volume
from interfraction.imaging.structures import Structure
from tests.kit.dose_sets import against_eclipse, analytic_errors
from tests.kit.objects import Case, rtdose, rtplan, write
from tests.kit.phantom import circle, sphere_contours
from tests.kit.programs import assert_refused, interfraction

ANGLES = st.tuples(*[st.floats(-180, 180)] * 3)
GRID = Grid.centred((9, 9, 9), 20)
RAMP = Volume(50 + GRID.to_mm(np.moveaxis(np.indices(GRID.shape)[::-1], 0, -1))[..., 0] / 2, GRID)


@given(st.floats(2, 30), ANGLES)
def test_a_sphere_of_any_size_and_tilt_has_the_analytic_curve(radius, angles):
    turn, pitch = Rotation.from_euler("xyz", angles, degrees=True), radius / 8
    loops = sphere_contours((0, 0, 0), radius, np.arange(-7.5, 8) * pitch)
    dvh = dvh_of(samples_of(Structure("S", tuple(map(turn.apply, loops))), pitch), RAMP)
    assert dvh.volume_cc == pytest.approx(4 / 3 * np.pi * radius**3 / 1000, rel=0.01)
    for cap in (0.15, 0.5, 1, 1.7):  # a cap's height, in radii
        share, dose = cap**2 * (3 - cap) / 4, 50 + (1 - cap) * radius / 2
        assert dvh.dose_to(100 * share) == pytest.approx(dose, abs=0.008 * radius)
        assert dvh.percent_at(dose) == pytest.approx(100 * share, abs=0.5)


def test_holes_separate_pieces_and_what_lies_beyond_the_grid():
    ring = [circle(0, 0, z, radius) for z in (0, 2, 4) for radius in (10, 5)]
    beyond = [circle(0, 0, z, 10) for z in (200, 202, 204)]
    dvh = dvh_of(samples_of(Structure("S", (*ring, *beyond)), 2), RAMP)
    assert (dvh.volume_cc, dvh.outside_cc) == pytest.approx((np.pi * 175 * 0.006, np.pi * 100 * 0.006), rel=0.005)
    assert (dvh.mean_gy, dvh.dose_to(50), dvh.percent_at(0)) == pytest.approx((50 * 75 / 175, 0, 100), abs=0.1)


def test_the_analytic_set(reference):
    errors = analytic_errors(reference("vendor/nelms"))
    assert (len(errors), sum(abs(error) > 0.03 for error in errors) <= 16) == (420, True)


def test_eclipses_own_table(reference):
    errors = against_eclipse(reference("vendor/eclipse-rando-prostate"))
    assert np.abs(list(errors.values())).max() < 0.01


def test_the_command(tmp_path):
    case = Case()

    def dvh(**changes):
        dose = rtdose(case.ct, rtplan(case.rs))
        dose.update(changes)
        files = [next(write([item], tmp_path / item.SOPInstanceUID).iterdir()) for item in (case.rs, dose)]
        return interfraction("dvh", *files, "--json")

    outcome = dvh()
    assert set(json.loads(outcome.stdout)["Prostate"]) >= {"volume_cc", "dmean", "d99", "d95", "d5", "d1", "d0.03cc"}
    assert "Partly outside the dose grid" in outcome.stderr
    assert_refused(dvh(DoseUnits="RELATIVE"), "relative")
    assert_refused(dvh(FrameOfReferenceUID="1.2.3"), "another frame")
    assert_refused(dvh(PatientID="ANOTHER"), "patient")
