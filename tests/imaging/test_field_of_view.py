import numpy as np
import pytest
import torch

from interfraction.errors import InputError
from interfraction.imaging.field_of_view import find_field_of_view
from interfraction.imaging.grid import Grid, Volume

GRID = Grid.axial((20, 256, 256), (0, 0, 0), (1.5, 1.5, 3))
Y, X = np.indices(GRID.shape[1:]) * 1.5


def scan(body_centre, body_radii, field_centre, field_radii):
    body = np.hypot((X - body_centre[0]) / body_radii[0], (Y - body_centre[1]) / body_radii[1]) < 1
    field = np.hypot(X - field_centre[0], Y - field_centre[1]) < np.reshape(field_radii, (-1, 1, 1))
    return find_field_of_view(Volume(np.where(body & field, 0, -1000).astype(np.int16), GRID))


def test_an_off_centre_field_with_blank_slices_is_found():
    field = scan((190, 230), (180, 120), (170, 200), [0] * 3 + [130] * 17)
    assert field.centre_mm == pytest.approx((170, 200), abs=1.5)
    assert field.radii_mm == pytest.approx([0] * 3 + [130] * 17, abs=2)


def test_cone_shaped_ends_are_found():
    radii = [40, 80, *[160] * 16, 80, 40]
    assert scan((191, 191), (185, 120), (191, 191), radii).radii_mm == pytest.approx(radii, abs=2)


def test_clean_air_around_a_whole_body_counts_as_imaged():
    depth = scan((180, 200), (150, 100), (191, 191), [190] * 20).depth_mm(GRID, torch.device("cpu"))
    assert depth[10, 133, 12] > 10  # 12 mm beyond the skin


def test_a_blank_scan_is_refused():
    with pytest.raises(InputError, match="blank"):
        scan((190, 190), (150, 100), (190, 190), [0] * 20)
