import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.draw import polygon2mask

from interfraction.errors import InputError
from interfraction.imaging.grid import Grid, Volume
from interfraction.imaging.raster import mask_of, occupancy_of
from interfraction.imaging.structures import Structure
from interfraction.imaging.trace import trace
from tests.kit.phantom import circle

GRID = Grid.axial((20, 60, 70), (-35, -30, 0), (1, 1, 2))


def volume_cc(contours):
    return occupancy_of(Structure("", tuple(contours)), GRID).array.sum() * GRID.voxel_cc


@given(st.integers(0, 10_000))
def test_any_polygon_fills_as_in_scikit_image(seed):
    corners = np.random.default_rng(seed).uniform(-28, 28, (9, 2))
    structure = Structure("", (np.column_stack([corners, np.full(9, 10)]),))
    assert (mask_of(structure, GRID).on(GRID)[5] == polygon2mask((60, 70), corners[:, ::-1] + (30, 35))).all()


@pytest.mark.parametrize(
    ("heights", "length_mm"),
    [
        (np.arange(4, 24, 2), 20),
        (np.arange(5, 25, 2), 20),
        (np.arange(4, 28, 6), 24),
        (np.arange(4, 14, 0.5), 10),
        ([4, 6, 8, 20, 22, 24], 12),
        ([4, 6, 8, 12, 16, 20], 19),
        ([4, 30], 4),
        ([10], 2),
    ],
    ids=["on slices", "between", "coarser", "finer", "two pieces", "uneven", "two markers", "one plane"],
)
def test_a_cylinder_has_its_volume_whatever_its_planes(heights, length_mm):
    assert volume_cc(circle(0, 0, z, 10) for z in heights) == pytest.approx(np.pi * 0.1 * length_mm, rel=0.003)


def test_coarser_planes_leave_no_stripes():
    filled = mask_of(Structure("", tuple(circle(0, 0, z, 10) for z in (6, 12, 18, 24))), GRID).on(GRID).any(axis=(1, 2))
    assert np.flatnonzero(filled).tolist() == list(range(2, 14))


def test_contours_across_the_slices_are_refused():
    with pytest.raises(InputError, match="not drawn in planes parallel"):
        volume_cc([circle(0, 0, 0, 10)[:, ::-1]])


def test_traced_polygons_enclose_the_masks_own_area():
    mask = mask_of(Structure("", (circle(0, 0, 10, 20),)), GRID).on(GRID)
    ((x, y, _),) = (loop.T for loop in trace(Volume(mask, GRID), Structure("", ())).contours)
    # Marching squares cuts half a pixel from the corners of each loop, and nothing from its sides.
    assert abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 == pytest.approx(mask.sum() - 0.5)
