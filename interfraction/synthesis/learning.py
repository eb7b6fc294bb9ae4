"""A cycleGAN learns from aligned pairs, from the cycle in both directions, and from two discriminators."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from interfraction.synthesis.networks import Discriminator
from interfraction.synthesis.pairs import Pair, cut_pair
from interfraction.synthesis.presets import CycleGanRecipe
from interfraction.training.layers import enlarged
from interfraction.training.loop import Objective, cosine_rate
from interfraction.training.precision import mixed_precision


def cyclegan_objectives(
    recipe: CycleGanRecipe, pairs: Sequence[Path], seed: int, device: torch.device
) -> tuple[Objective, Objective]:
    """Return the generators' objective and the discriminators', each over networks `to_ct` and `to_cbct`."""
    design, ways = recipe.design, ("to_ct", "to_cbct")
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        generators = nn.ModuleDict({way: design.build() for way in ways}).to(device)
        discriminators = nn.ModuleDict({way: Discriminator(recipe.discriminator, design.shape) for way in ways})
    discriminators.to(device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
    shown: dict[str, Tensor] = {}  # the true and the made image of each way, from the generators' turn

    def convert(way: str, image: Tensor) -> Tensor:
        with mixed_precision(device):
            maps = generators[way](image)
        gain, offset = (maps if maps.shape[2:] == image.shape[2:] else enlarged(maps, image.shape[2:])).chunk(2, 1)
        return torch.addcmul(offset, gain, image)

    def adversarial_loss(way: str, images: Tensor, are_true: list[float]) -> Tensor:
        with mixed_precision(device):
            logits = discriminators[way](images)[:, 0]
        return functional.binary_cross_entropy_with_logits(logits, logits.new_tensor(are_true))

    def generators_loss(step: int) -> Tensor:
        random = np.random.default_rng([seed, step])
        pair = Pair.load(pairs[int(random.integers(len(pairs)))])
        cbct, ct, body = cut_pair(pair, design, recipe.changes, random, device)
        weights = (body + 0.05) / (body + 0.05).sum()
        losses = []
        for way, back, start, goal in ((*ways, cbct, ct), (*ways[::-1], ct, cbct)):
            made = convert(way, start)
            shown[way] = torch.cat([goal, made.detach()])
            errors = (made - goal).abs() + recipe.cycle * (convert(back, made) - start).abs()
            losses.append((errors * weights).sum() + recipe.adversarial * adversarial_loss(way, made, [1]))
        return losses[0] + losses[1]

    def discriminators_loss(_: int) -> Tensor:
        return torch.stack([adversarial_loss(way, shown[way], [1, 0]) for way in ways]).sum()

    def objective(name: str, networks: nn.Module, loss: Callable[[int], Tensor], rate: float) -> Objective:
        optimiser = torch.optim.Adam(networks.parameters(), betas=(recipe.momentum, 0.99), fused=True)
        return Objective(name, networks, optimiser, loss, (lambda _: rate) if recipe.as_in_paper else cosine_rate(rate))

    generating = objective("generators", generators, generators_loss, recipe.rate)
    return generating, objective("discriminators", discriminators, discriminators_loss, 2e-4)
