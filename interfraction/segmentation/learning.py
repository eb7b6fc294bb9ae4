"""A segmentation network's training objective draws augmented patches and scores its output on them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from interfraction.imaging.grid import Array
from interfraction.segmentation.dafcn import AttentionFCN
from interfraction.segmentation.losses import deeply_supervised_loss
from interfraction.segmentation.msrcnn import MaskScoringRCNN
from interfraction.segmentation.msrcnn_losses import five_losses
from interfraction.segmentation.presets import SegmenterRecipe
from interfraction.training.cases import Case
from interfraction.training.feed import Feed
from interfraction.training.loop import Objective, cosine_rate
from interfraction.training.patches import augment_intensity, cut_patch
from interfraction.training.precision import mixed_precision

# The detection losses are larger, and would crowd out the masks in a backbone that has minutes to learn.
SMALL_WEIGHTS = {"backbone": 1.0, "rpn": 0.1, "rcnn": 0.1, "mask": 0.5, "score": 1.0}


def objective_for(
    name: str, recipe: SegmenterRecipe, organs: Sequence[str], favoured: Sequence[str], feed: Feed
) -> Objective:
    """Build a new network with its optimiser and loss. Most patches are cut around the `favoured` organs."""
    design, device = recipe.design, feed.device
    with torch.random.fork_rng([]):
        torch.manual_seed(feed.seed)
        network = design.build(len(organs)).to(device)

    def loss(step: int) -> Tensor:
        random, images, shares, known = np.random.default_rng([feed.seed, step, *name.encode()]), [], [], []
        for _ in range(recipe.batch):
            case = feed.draw(step, random)
            is_central = design.fixed_crop or (recipe.whole_site and random.random() < 0.9)
            centre_mm = crop_centre(case) if is_central else _somewhere(case, favoured, random)
            patch = cut_patch(case, organs, design.patch, centre_mm, recipe.changes, random, device)
            hu = design.normalised(patch.hu, case.tissue_hu)
            images.append(augment_intensity(hu, patch.shares, design.patch, recipe.changes, random))
            shares.append(patch.shares)
            known.append(patch.known)
        image, truth = design.channels(torch.stack(images)), (torch.stack(shares), torch.stack(known))
        if isinstance(network, MaskScoringRCNN):
            parts = five_losses(network, image, *truth, random, recipe.as_in_paper)
            weights = dict.fromkeys(parts, 1.0) if recipe.as_in_paper else SMALL_WEIGHTS
            return torch.stack([weights[key] * value for key, value in parts.items()]).sum()
        with mixed_precision(device):
            logits, coarser = network.supervised(image) if isinstance(network, AttentionFCN) else (network(image), [])
        return deeply_supervised_loss(logits, coarser, *truth, recipe.as_in_paper)

    if recipe.as_in_paper:
        return Objective(name, network, torch.optim.Adam(network.parameters(), fused=True), loss, lambda _: recipe.rate)
    optimiser = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.98), weight_decay=0.03, fused=True)
    return Objective(name, network, optimiser, loss, cosine_rate(recipe.rate), 0.85 if recipe.whole_site else 1)


def crop_centre(case: Case) -> Array:
    """Return the middle of the box around a case's organs."""
    return case.window.around_mask((case.shares.amax(0) > 63).cpu().numpy()).centre_mm


def _somewhere(case: Case, favoured: Sequence[str], random: np.random.Generator) -> Array:
    """Draw a patch's centre: mostly at an organ, and else anywhere, so that no look-alike goes unseen."""
    draw = random.random()
    if draw < 0.2:
        grid = case.window if draw < 0.13 else case.grid
        return grid.to_mm(random.uniform(0, grid.size - 1))
    weights = np.array([3.0 if name in favoured else 1.0 for name in case.organs])
    return random.choice(case.centres_mm, p=weights / weights.sum())
