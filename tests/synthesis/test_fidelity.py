from functools import cache

import numpy as np
import pytest
import torch

from interfraction.imaging.grid import Grid, Volume
from interfraction.imaging.resample import tensor
from interfraction.qa.image_quality import Edges, image_metrics
from interfraction.registration.preprocessing import PreprocessedCbct
from interfraction.synthesis.fidelity import fidelity, judge_fidelity
from tests.kit.cohort import CPU
from tests.kit.phantom import phantom_hu

GRID = Grid.centred((56, 130, 130), 2.0)


def points(grid):
    return grid.to_mm(np.moveaxis(np.indices(grid.shape)[::-1], 0, -1))


@cache
def shaded_and_noisy():
    density = (phantom_hu(points(GRID)) + 1000) * (0.8 + 0.001 * points(GRID)[..., 1])
    noisy = density * np.random.default_rng(0).normal(1, 0.015, GRID.shape) - 1000
    return PreprocessedCbct.of(Volume(noisy.astype(np.int16), GRID), CPU)


@pytest.mark.parametrize(
    ("shift_mm", "changes", "codes"),
    [
        (0, {}, []),
        (1, {}, []),
        (5, {}, ["sct_moved"]),
        (0, {"extra": [((-50, 30, 0), 18, -1000)]}, ["sct_invented"]),
        (0, {"extra": [((-50, 30, 0), 20, 50)]}, ["sct_invented"]),
        (0, {"bones": []}, ["sct_invented"]),
    ],
)
def test_other_hu_raise_no_finding_but_moved_or_invented_anatomy_does(shift_mm, changes, codes):
    cbct = shaded_and_noisy()
    found = fidelity(tensor(phantom_hu(points(cbct.grid) + np.array((0, shift_mm, 0)), **changes), CPU), cbct)
    raised = [finding.code for finding in judge_fidelity(found)]
    assert set(codes) <= set(raised) if codes else raised == []


@pytest.mark.parametrize("growth_mm", [0, 0.6, -2.3, 4])
def test_the_shift_of_a_spheres_edge_is_measured_whatever_its_contrast(growth_mm):
    radius = np.linalg.norm(points(GRID), axis=-1)
    first, second = (tensor(hu * np.tanh((r - radius) / 2), CPU) for hu, r in ((50, 30), (200, 30 + growth_mm)))
    edges = Edges.of(first, GRID, torch.ones(GRID.shape, dtype=bool), 12)
    assert float(edges.shifts_mm(first, second, GRID)[0].mean()) == pytest.approx(-growth_mm, abs=0.2)


def test_an_offset_within_the_region_gives_its_error_and_psnr():
    hu = phantom_hu(points(GRID))
    body = hu > -500
    found = image_metrics(hu + np.where(body, 40, 500), hu, body)
    assert (found.mae_hu, found.psnr_db) == pytest.approx((40, 20 * np.log10(4000 / 40)))
    assert found.ssim < image_metrics(hu, hu, body).ssim == pytest.approx(1)
