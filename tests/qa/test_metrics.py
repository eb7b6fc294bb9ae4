import numpy as np
import pytest
import SimpleITK as sitk
import torch
from monai.metrics import compute_average_surface_distance, compute_hausdorff_distance
from scipy import ndimage

from interfraction.imaging.grid import Grid, Volume
from interfraction.imaging.structures import Structure
from interfraction.imaging.trace import trace
from interfraction.qa.metrics import compare
from tests.kit.phantom import sphere_contours

FINE = Grid.axial((1, 1, 1), (0, 0, 0), 0.5)


def sphere(centre, radius):
    return Structure("", tuple(sphere_contours(centre, radius, np.arange(-40, 40, 0.5))))


def test_shifted_spheres_give_the_analytic_values():
    radius, shift = 20, 6
    found = compare(sphere((2, 4, 4), radius), sphere((0, 0, 0), radius), FINE)
    dice = 1 - 0.75 * shift / radius + (shift / radius) ** 3 / 16
    assert found.volume_cc == pytest.approx(4 / 3 * np.pi * 8, rel=0.002)
    assert found.shift_lps_mm == pytest.approx((2, 4, 4), abs=0.02)
    assert found.centroid_shift_mm == pytest.approx(shift, abs=0.02)
    assert (found.dice, found.jaccard) == pytest.approx((dice, dice / (2 - dice)), abs=0.003)
    # Distances between the two surfaces are spread evenly from 0 to the shift.
    expected = (shift / 2, shift / 2, shift / np.sqrt(3), 0.95 * shift)
    assert (found.smbd_mm, found.msd_mm, found.rms_mm, found.hd95_mm) == pytest.approx(expected, abs=0.2)


def test_concentric_spheres_are_one_distance_apart():
    found = compare(sphere((0, 0, 0), 15), sphere((0, 0, 0), 20), FINE)
    assert (found.smbd_mm, found.msd_mm, found.rms_mm, found.hd95_mm) == pytest.approx((5,) * 4, abs=0.25)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("seed", range(4))
def test_irregular_shapes_agree_with_monai_and_simpleitk(seed):
    random, grid = np.random.default_rng(seed), Grid.axial((30, 50, 60), (-9, 4, 7), (0.8, 1.1, 2.5))
    masks = [np.pad(ndimage.gaussian_filter(random.normal(size=(26, 46, 56)), 4) > level, 2) for level in (0, 0.01)]
    found = compare(*(trace(Volume(mask, grid), Structure("", ())) for mask in masks), grid)
    a, b = (torch.as_tensor(mask)[None, None] for mask in masks)
    options = {"include_background": True, "spacing": (2.5, 1.1, 0.8)}
    directed = [float(compute_average_surface_distance(*pair, **options)) for pair in ((a, b), (b, a))]
    assert found.smbd_mm == pytest.approx(np.mean(directed), abs=1e-4)
    assert found.msd_mm == pytest.approx(
        float(compute_average_surface_distance(a, b, symmetric=True, **options)), abs=1e-4
    )
    assert found.hd95_mm == pytest.approx(float(compute_hausdorff_distance(a, b, percentile=95, **options)), abs=1e-4)
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    overlap.Execute(*(sitk.GetImageFromArray(mask.astype(np.uint8)) for mask in masks))
    assert (found.dice, found.jaccard) == pytest.approx((overlap.GetDiceCoefficient(), overlap.GetJaccardCoefficient()))


def test_a_structure_between_voxel_centres_has_a_volume_and_no_distances():
    speck = Structure("", (np.array([[1, 1, 0], [2, 1, 0], [2, 2, 0], [1, 2, 0]]),))
    found = compare(speck, speck, Grid.axial((1, 1, 1), (0, 0, 0), 4))
    assert (found.volume_cc, found.dice, found.hd95_mm) == (pytest.approx(0.004), None, None)
