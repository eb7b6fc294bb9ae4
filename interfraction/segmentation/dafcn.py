"""The deeply supervised attention FCN is a network that Dai et al. (Med. Phys. 2021) compare with.

An attention gate weighs each lateral connection by what the level below has found, and each level of the decoder
gives a segmentation of its own to learn from.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from interfraction.segmentation.unet import BACKGROUND_START
from interfraction.training.layers import block, fold, to_blocks, unfold


class AttentionGate(nn.Module):
    """An attention gate suppresses the parts of a lateral connection that the level below finds irrelevant."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.lateral, self.below = nn.Conv3d(width, width // 2, 1), nn.Conv3d(width, width // 2, 1, bias=False)
        self.weigh = nn.Conv3d(width // 2, 1, 1)

    def forward(self, lateral: Tensor, below: Tensor) -> Tensor:
        """Return the lateral maps, each position weighted from 0 to 1."""
        return lateral * self.weigh(torch.relu(self.lateral(lateral) + self.below(below))).sigmoid()


class AttentionFCN(nn.Module):
    """The network is a U-Net with attention gates, and with a side output at each level of its decoder."""

    folded = False  # whether each position of the first level stands for eight voxels

    def __init__(self, channels: int, classes: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.multiple = 2 ** (len(widths) - 1 + self.folded)  # of the input's size
        self.down = nn.ModuleList([block(channels * 8**self.folded, widths[0])])
        self.down.extend(nn.Sequential(block(a, b, 2), block(b, b)) for a, b in pairwise(widths))
        self.widen = nn.ModuleList(to_blocks(b, a) for a, b in pairwise(widths))
        self.gates = nn.ModuleList(map(AttentionGate, widths[:-1]))
        self.up = nn.ModuleList(block(width, width) for width in widths[:-1])
        self.sides = nn.ModuleList(nn.Conv3d(width, classes, 1) for width in widths[1:-1])
        last = to_blocks(widths[0], classes, BACKGROUND_START) if self.folded else nn.Conv3d(widths[0], classes, 1)
        self.head = nn.Sequential(block(widths[0], widths[0]), last)

    def forward(self, image: Tensor) -> Tensor:
        """Return the logits of the background and each organ at each voxel."""
        return self.supervised(image)[0]

    def supervised(self, image: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the logits at each voxel, and those of the coarser levels, finest first."""
        maps, levels = fold(image) if self.folded else image, []
        for down in self.down:
            levels.append(maps := down(maps))
        for k in reversed(range(len(self.up))):
            below = unfold(self.widen[k](maps))
            levels[k] = maps = self.up[k](below + self.gates[k](levels[k], below))
        logits = self.head(maps)
        coarser = [side(level) for side, level in zip(self.sides, levels[1:-1], strict=True)]
        return unfold(logits) if self.folded else logits, coarser


class CompactAttentionFCN(AttentionFCN):
    """This variant suits a CPU, since its first level works at half the resolution."""

    folded = True
