"""A training run's cases come in an order that follows from the seed and the step alone."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from interfraction.imaging.body import body_of
from interfraction.imaging.grid import AIR_HU, Grid, Volume
from interfraction.imaging.resample import blur, resample, tensor
from interfraction.simulation.canvas import Anatomy
from interfraction.simulation.days import random_day, with_gas, with_other_contents
from interfraction.simulation.scanners import inside_field_of_view, scan_cbct
from interfraction.training.cases import Case

STEPS_A_RENDERING = 30  # a pseudo-CBCT costs several steps, so each is drawn from many times
RENDERINGS_IN_USE = 8
WIDE_VARIETY = 1.5


class Feed:
    """A feed serves `scans` as they are, and pseudo-CBCTs that it simulates afresh from the CTs in `to_render`."""

    def __init__(
        self, scans: Sequence[Path], to_render: Sequence[Path], seed: int, device: torch.device, personal: bool = False
    ) -> None:
        self.scans, self.to_render, self.seed, self.device = scans, to_render, seed, device
        # One patient's days are all the variety that a patient-specific model has, so it keeps more in use.
        self.one_patient, self._in_use = personal, RENDERINGS_IN_USE * (4 if personal else 1)
        self._rendering = lru_cache(self._in_use + 1)(self._render)

    def draw(self, step: int, random: np.random.Generator) -> Case:
        """Return a random case for a step: a stored scan, or one of the latest pseudo-CBCTs."""
        choice = int(random.integers(len(self.scans) + len(self.to_render)))
        if choice < len(self.scans):
            return Case.load(self.scans[choice])
        newest = step // STEPS_A_RENDERING + 1
        return self._rendering(int(random.integers(max(newest - self._in_use + 1, 0), newest + 1)))

    def _render(self, number: int) -> Case:
        lap, place = divmod(number, len(self.to_render))
        order = np.random.default_rng([self.seed, 1, lap]).permutation(len(self.to_render))
        ct, random = Case.load(self.to_render[order[place]]), np.random.default_rng([self.seed, 2, number])
        return pseudo_cbct(ct, random, self.device, self.one_patient)


def pseudo_cbct(ct: Case, random: np.random.Generator, device: torch.device, one_patient: bool = False) -> Case:
    """Simulate a CBCT of the CT's patient on another day; for a patient-specific model, more varied and less shaded."""
    length_mm = random.uniform(160, 260)
    width_mm = random.choice([random.uniform(400, 470), random.uniform(260, 400)], p=[0.8, 0.2])
    shape = np.rint(np.array((length_mm, width_mm, width_mm)) / ct.grid.spacing_mm[::-1]).astype(int)
    start = np.rint(ct.grid.to_index(ct.centres_mm.mean(0) + random.normal(0, 8, 3)) - shape[::-1] / 2)
    # Not beyond the CT's ends, where the patient would seem to stop.
    start[2] = np.clip(start[2], 0, max(ct.grid.shape[0] - shape[0], 0))
    grid = ct.grid.window(start, start + np.minimum(shape[::-1], (np.inf, np.inf, ct.grid.shape[0])))
    reach = ct.grid.overlap(ct.grid.around(grid.corners_mm, (100, 100, 10)))
    hu = ct.hu[ct.grid.slices_of(reach)].to(device).float()
    shares = {name: _on(share, ct.window, reach, device) for name, share in zip(ct.organs, ct.shares, strict=True)}
    planned = Anatomy(hu, {"BODY": body_of(hu > -450, reach).float()} | shares, reach)
    planned = with_other_contents(planned, random) if one_patient else planned
    today = with_gas(random_day(planned, random, random.normal(0, 2), WIDE_VARIETY if one_patient else 1), random)
    scan = scan_cbct(today, grid, np.eye(4), random)
    window = grid.overlap(grid.around(ct.window.corners_mm, 40 if one_patient else 25))
    visible = inside_field_of_view(grid, device)[grid.slices_of(window)]
    moved = {name: resample(today.structures[name], reach, window, 0) * visible for name in ct.organs}
    hu = tensor(scan.array, device)
    return Case.of_tensors(_unshaded(hu, today, grid) if one_patient else hu, grid, moved, window)


def _unshaded(hu: Tensor, today: Anatomy, grid: Grid) -> Tensor:
    """Remove the shading about as well as the correction against a planning CT will."""
    coarse, true_hu = grid.with_spacing(8.0), resample(today.hu, today.grid, grid, AIR_HU)
    soft = (true_hu.abs() < 180) & inside_field_of_view(grid, hu.device)
    sums = resample((torch.stack([true_hu, hu]) - AIR_HU) * soft, grid, coarse)
    wanted, found = blur(sums, coarse, 18) + 1
    return (hu - AIR_HU) * resample(wanted / found, coarse, grid) + AIR_HU


def _on(share: Tensor, window: Grid, grid: Grid, device: torch.device) -> Tensor:
    return tensor(Volume(share.cpu().numpy(), window).on(grid), device) / 255
