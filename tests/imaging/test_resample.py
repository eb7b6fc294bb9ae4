import numpy as np
import pytest
import SimpleITK as sitk
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from interfraction.imaging.deformation import Deformation
from interfraction.imaging.grid import Grid
from interfraction.imaging.resample import blur, dilate, lattice, resample, sample, tensor

CPU = torch.device("cpu")


def as_image(array, grid):
    image = sitk.GetImageFromArray(array)
    image.SetOrigin(grid.affine[:3, 3])
    image.SetSpacing(grid.spacing_mm)
    image.SetDirection((grid.affine[:3, :3] / grid.spacing_mm).ravel())
    return image


def turned(degrees):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    return matrix


@given(st.integers(0, 10_000), st.booleans())
def test_resampling_agrees_with_simpleitk(seed, is_turned):
    random = np.random.default_rng(seed)
    source = Grid.centred((20, 130, 110), random.uniform(1.5, 3, 3))
    target = Grid.centred((5, 7, 9), random.uniform(0.5, 1.5, 3)).moved(turned(random.uniform(-90, 90, 3) * is_turned))
    values = random.normal(size=source.shape).astype(np.float32)
    expected = sitk.Resample(as_image(values, source), as_image(np.zeros(target.shape), target))
    found = resample(tensor(values, CPU), source, target, -1000).numpy()
    np.testing.assert_allclose(found, sitk.GetArrayFromImage(expected), atol=2e-3)


def test_coarser_voxels_average_and_beyond_the_grid_is_outside():
    source = Grid.centred((4, 4, 240), 1)
    stripes = tensor(np.resize([0, 100], source.shape), CPU)
    np.testing.assert_allclose(resample(stripes, source, source.with_spacing(2)), 50, atol=1e-4)
    assert (resample(stripes, source, source.window((300, 0, 0), (310, 4, 4)), -1000) == -1000).all()


def test_blur_agrees_with_scipy_across_tiles():
    grid = Grid.centred((30, 140, 200), (1, 2, 3))
    values = np.random.default_rng(0).normal(size=grid.shape)
    expected = ndimage.gaussian_filter(values, (1, 1.5, 3))
    np.testing.assert_allclose(
        blur(tensor(values, CPU), grid, 3)[5:-5, 7:-7, 13:-13], expected[5:-5, 7:-7, 13:-13], atol=1e-4
    )


def test_dilation_agrees_with_scipy():
    mask = np.random.default_rng(0).random((9, 12, 15)) > 0.98
    found = dilate(torch.as_tensor(mask), Grid.centred(mask.shape, (1, 2, 4)), (3, 2, 0))
    assert (found.numpy() == ndimage.binary_dilation(mask, np.ones((1, 3, 7)))).all()


def test_the_jacobian_of_a_linear_field_is_its_determinant():
    grid, stretch = Grid.centred((6, 7, 8), (2, 3, 4)).moved(turned((10, 20, 30))), np.eye(4)
    stretch[:3, :3] += np.random.default_rng(0).normal(0, 0.2, (3, 3))
    field = lattice(grid.shape, tensor((stretch - np.eye(4)) @ grid.affine, CPU))
    assert Deformation(np.eye(4), field, grid).jacobian().numpy() == pytest.approx(np.linalg.det(stretch), abs=1e-4)


@given(st.tuples(*[st.integers(2, 9)] * 3), st.sampled_from([None, 0, -1000]), st.integers(1, 50))
def test_sampling_slice_by_slice_agrees_with_torchs_own_3d_kernel(shape, outside, count):
    random = torch.Generator().manual_seed(count)
    values, points = 100 * torch.randn(2, *shape, generator=random), torch.randn(3, count, generator=random)
    expected = torch.nn.functional.grid_sample(
        values[None] - (outside or 0),
        points.T[None, None, None],
        "bilinear",
        "border" if outside is None else "zeros",
        False,
    )
    assert sample(values, points, outside).numpy() == pytest.approx(
        expected[0, :, 0, 0].numpy() + (outside or 0), abs=0.02
    )


def test_pulling_back_undoes_a_deformation():
    grid, rigid = Grid.centred((40, 40, 40), 3), np.eye(4)
    rigid[:3, 3] = 3, -2, 4
    points = lattice(grid.shape, tensor(grid.affine, CPU))
    deformation = Deformation(rigid, 0.9 * points * torch.exp(-points.square().sum(0) / 900), grid)
    back = deformation.pull_back(deformation.warp(points, grid, grid), grid, grid)
    assert (back - points)[:, 8:-8, 8:-8, 8:-8].abs().max() < 0.3
