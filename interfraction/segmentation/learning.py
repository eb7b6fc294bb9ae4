"""What a segmentation network learns from."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from interfraction.imaging.grid import Array
from interfraction.segmentation.presets import Recipe
from interfraction.training.cases import Case
from interfraction.training.feed import Feed
from interfraction.training.loop import Objective
from interfraction.training.patches import cut_patch, spoil
from interfraction.training.precision import mixed_precision

WARM_UP = 0.02  # of the budget


def objective_for(name: str, recipe: Recipe, organs: Sequence[str], favoured: Sequence[str], feed: Feed) -> Objective:
    """Most patches are cut around the `favoured` organs."""
    design, device = recipe.design, feed.device
    with torch.random.fork_rng([]):
        torch.manual_seed(feed.seed)
        network = design.build(len(organs)).to(device)

    def loss(step: int) -> Tensor:
        random, images, shares, known = np.random.default_rng([feed.seed, step, *name.encode()]), [], [], []
        for _ in range(recipe.batch):
            case = feed.draw(step, random)
            centre_mm = crop_centre(case) if design.fixed_crop else _somewhere(case, favoured, random)
            patch = cut_patch(case, organs, design.patch, centre_mm, recipe.changes, random, device)
            images.append(
                spoil(design.levelled(patch.hu, case.tissue_hu), patch.shares, design.patch, recipe.changes, random)
            )
            shares.append(patch.shares)
            known.append(patch.known)
        with mixed_precision(device):
            logits = network(design.channels(torch.stack(images)))
        return segmentation_loss(logits, torch.stack(shares), torch.stack(known), recipe.as_in_paper)

    if recipe.as_in_paper:
        return Objective(name, network, torch.optim.Adam(network.parameters(), fused=True), loss, lambda _: recipe.rate)

    def rate(progress: float) -> float:
        return recipe.rate * min(0.1 + progress / WARM_UP, 1) * (0.01 + math.cos(progress * math.pi / 2)) / 1.01

    optimiser = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.98), weight_decay=0.03, fused=True)
    return Objective(name, network, optimiser, loss, rate)


def segmentation_loss(logits: Tensor, shares: Tensor, known: Tensor, as_in_paper: bool = False) -> Tensor:
    """One minus the mean soft Dice of the organs, plus cross-entropy unless `as_in_paper`.

    An organ that a case has no contour for counts there as background: finding it is neither rewarded nor punished.
    """
    chances, truth, known = logits.flatten(2).float().contiguous().softmax(1), shares.flatten(2), known.float()
    truth = truth / truth.sum(1, keepdim=True).clamp(min=1)
    if as_in_paper:
        truth = (truth > 0.5).float()
    organs = chances[:, 1:]
    common, total = (organs * truth).sum(2) * known, (organs.sum(2) + truth.sum(2)) * known
    if as_in_paper:
        return 1 - ((2 * common + 1) / (total + 1) * known).sum() / known.sum().clamp(min=1)
    # Over the batch, since a patch may hold little or nothing of an organ.
    is_there = (truth.sum((0, 2)) > 0).float()
    dice = ((2 * common.sum(0) + 1) / (total.sum(0) + 1) * is_there).sum() / is_there.sum().clamp(min=1)
    elsewhere = (torch.cat([torch.ones_like(known[:, :1]), 1 - known], 1)[:, None] @ chances)[:, 0]
    entropy = (truth * (organs + 1e-7).log()).sum(1) + (1 - truth.sum(1)) * (elsewhere + 1e-7).log()
    return 1 - dice - 2 * entropy.mean()


def crop_centre(case: Case) -> Array:
    """The middle of the box around a case's organs."""
    return case.window.around_mask((case.shares.amax(0) > 63).cpu().numpy()).centre_mm


def _somewhere(case: Case, favoured: Sequence[str], random: np.random.Generator) -> Array:
    """Mostly by an organ; else anywhere among them, or anywhere in the scan, so that no look-alike goes unseen."""
    chance = random.random()
    if chance < 0.2:
        grid = case.window if chance < 0.13 else case.grid
        return grid.to_mm(random.uniform(0, grid.size - 1))
    weights = np.array([3.0 if name in favoured else 1.0 for name in case.organs])
    return random.choice(case.centres_mm, p=weights / weights.sum())
