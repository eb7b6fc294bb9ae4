"""Cutting and augmenting training patches."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from interfraction.imaging.grid import Grid
from interfraction.training.cases import Case
from interfraction.training.patches import Augmentation, cut_patch
from tests.kit.cohort import CPU

GRID = Grid.centred((30, 30, 40), 3.0)
LEFT = torch.zeros(GRID.shape)
LEFT[10:20, 10:20, 24:32] = 1
CASE = Case.of_tensors(LEFT * 200 - 1000 * (torch.arange(30) < 4)[:, None], GRID, {"Kidney_L": LEFT}, GRID)


@given(st.integers(0, 10_000))
def test_labels_follow_the_image_and_a_mirrored_left_is_a_right(seed):
    changes, organs = Augmentation(10, 2, 0.05, 0.2, 2.0, mirror=True), ["Kidney_L", "Kidney_R", "Liver"]
    patch = cut_patch(
        CASE, organs, Grid.centred((16, 16, 32), 3.0), np.zeros(3), changes, np.random.default_rng(seed), CPU
    )
    is_left = bool(patch.shares[0].any())
    assert patch.known.tolist() == [is_left, not is_left, False]
    share = patch.shares.sum(0)
    assert (patch.hu[share > 0] - 200 * share[share > 0]).abs().max() < 1
    assert (share.nonzero()[:, 2].float().mean() > 16) == is_left
