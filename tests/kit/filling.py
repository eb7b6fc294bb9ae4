"""The phantom with a bladder of any size and place: it can change more than registration alone will follow."""

from functools import partial

import numpy as np

from tests.kit.objects import HEIGHTS, cbct_series, ct_series, rtstruct
from tests.kit.phantom import SPHERES, organ_contours, phantom_hu, sphere_contours

CENTRE = np.array(SPHERES["Bladder"][0], float)


def contours(radius, shift=(0, 0, 0)):
    return organ_contours(HEIGHTS) | {"Bladder": sphere_contours(CENTRE + shift, radius, HEIGHTS)}


def anatomy(radius, shift=(0, 0, 0)):
    return partial(phantom_hu, bladder_radius=-9, extra=[(CENTRE + shift, radius, 10)])


def plan_of(patient_id, radius=13):
    ct = ct_series(anatomy(radius), PatientID=patient_id)
    return ct, rtstruct(ct, contours(radius))


def day_of(ct, radius=30, shift=(0, 0, 0), day="20260309"):
    cbct = cbct_series(ct, anatomy=anatomy(radius, shift), day=day)
    return cbct, rtstruct(cbct, contours(radius, shift))
