"""Each fault of the imager by itself, on a cylinder of water with two bones and a pocket of gas."""

import numpy as np
import pytest
import torch
from skimage.transform import radon

from interfraction.imaging.grid import Grid
from interfraction.simulation.canvas import Anatomy
from interfraction.simulation.projector import projector
from interfraction.simulation.scanners import Imager, scan_cbct

GRID = Grid.centred((24, 140, 140), (3, 3, 3))
Y, X = (np.indices((140, 140)) - 69.5) * 3
RADIUS = np.hypot(X, Y)
CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))


def disc(x, y, radius):
    return np.clip((radius - np.hypot(X - x, Y - y)) / 3 + 0.5, 0, 1)


HU = 1000 * (disc(0, 0, 150) - 1 + disc(80, 0, 20) + disc(-80, 0, 20) - disc(0, 80, 14))
CENTRE, EDGE = RADIUS < 15, (abs(RADIUS - 130) < 8) & (abs(X) < 60)


def error_hu(imager, width=140, device="cpu"):
    anatomy = Anatomy(torch.tensor(HU, dtype=torch.float32, device=device).repeat(24, 1, 1), {}, GRID)
    scan = scan_cbct(anatomy, Grid.centred((16, width, width), 3), np.eye(4), np.random.default_rng(0), imager)
    return np.pad(scan.array[8], (140 - width) // 2) - HU


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_projections_are_scikit_images_and_reconstruct_to_the_image(device):
    image = np.pad((HU + 1000) / 1000, (0, 1))
    rays = projector(141, 120, torch.device(device))
    sinogram = rays.project(torch.tensor(image[None], dtype=torch.float32, device=device))
    assert sinogram[0].cpu().numpy() == pytest.approx(radon(image, -np.arange(120) * 1.5).T, abs=2.5)
    assert np.abs(rays.reconstruct(sinogram)[0].cpu().numpy() - image)[:140, :140][RADIUS < 200].mean() < 0.015


def test_a_perfect_imager_returns_the_ct():
    assert np.abs(error_hu(Imager())).max() <= 1


def test_scatter_darkens_the_middle_most():
    error = error_hu(Imager(scatter=0.004))
    assert error[CENTRE].mean() < error[EDGE].mean() - 80


def test_hardening_leaves_a_dark_band_between_bones():
    error = error_hu(Imager(hardening=0.008))
    assert error[(abs(Y) < 6) & (abs(abs(X) - 45) < 8)].mean() < error[(abs(X) < 6) & (abs(Y + 45) < 8)].mean() - 10


def test_four_times_the_photons_halve_the_noise():
    few, many = (error_hu(Imager(photons=photons))[RADIUS < 50].std() for photons in (4e4, 16e4))
    assert few / many == pytest.approx(2, rel=0.1)


def test_uneven_cells_make_rings():
    error = error_hu(Imager(rings=0.004))
    assert np.corrcoef(error[RADIUS < 60], error.T[RADIUS < 60])[0, 1] > 0.95
    assert error[RADIUS < 60].std() > 5


@pytest.mark.parametrize(("motion_mm", "least_hu"), [(20, 10), (30, 20)])
def test_gas_that_moves_streaks_the_tissue_around_it(motion_mm, least_hu):
    around = abs(np.hypot(X, Y - 80) - 40) < 8
    assert np.abs(error_hu(Imager(gas_motion_mm=motion_mm))[around]).max() > least_hu


def test_a_patient_wider_than_the_field_gets_a_false_rim():
    error = error_hu(Imager(), width=84)
    assert abs(error[abs(RADIUS - 121) < 3].mean()) > abs(error[CENTRE].mean()) + 30
