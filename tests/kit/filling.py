"""The phantom with a bladder of any size and HU. Registration alone loses one that is FAINT."""

from functools import partial

import numpy as np

from tests.kit.objects import HEIGHTS, cbct_series, ct_series, rtstruct
from tests.kit.phantom import SPHERES, organ_contours, phantom_hu, sphere_contours

CENTRE = np.array(SPHERES["Bladder"][0], float)
FAINT = -70


def contours(radius):
    return organ_contours(HEIGHTS) | {"Bladder": sphere_contours(CENTRE, radius, HEIGHTS)}


def anatomy(radius, hu=10):
    return partial(phantom_hu, bladder_radius=-9, extra=[(CENTRE, radius, hu)])


def plan_of(patient_id, radius=18, hu=10):
    ct = ct_series(anatomy(radius, hu), PatientID=patient_id)
    return ct, rtstruct(ct, contours(radius))


def day_of(ct, radius=28, hu=10, day="20260309"):
    cbct = cbct_series(ct, anatomy=anatomy(radius, hu), day=day)
    return cbct, rtstruct(cbct, contours(radius))
