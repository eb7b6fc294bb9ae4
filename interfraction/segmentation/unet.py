"""Both 3D U-Nets take (batch, channel, z, y, x) and give a logit for the background and for each organ."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from interfraction.training.layers import block, fold, to_blocks, unfold

BACKGROUND_START = 3.0  # most voxels are background, and starting from that saves the first hundred steps


class PaperUNet(nn.Module):
    """Each level has two padded convolutions with ReLU and no normalisation, as in Léger et al. (Appl. Sci. 2020)."""

    def __init__(self, channels: int, classes: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.multiple = 2 ** (len(widths) - 1)  # of the input's size
        self.down = nn.ModuleList(self._pair(a, b) for a, b in pairwise((channels, *widths)))
        self.widen = nn.ModuleList(nn.ConvTranspose3d(b, a, 2, 2) for a, b in pairwise(widths))
        self.up = nn.ModuleList(self._pair(2 * width, width) for width in widths[:-1])
        self.head = nn.Conv3d(widths[0], classes, 1)
        # With no normalisation, torch's own start lets the signal fade over 23 layers.
        for layer in self.modules():
            if isinstance(layer, nn.Conv3d) and layer.bias is not None:
                nn.init.kaiming_normal_(layer.weight)
                nn.init.zeros_(layer.bias)

    @staticmethod
    def _pair(before: int, width: int) -> nn.Module:
        return nn.Sequential(
            nn.Conv3d(before, width, 3, padding=1), nn.ReLU(True), nn.Conv3d(width, width, 3, padding=1), nn.ReLU(True)
        )

    def forward(self, maps: Tensor) -> Tensor:
        """Return the logits at each voxel."""
        skipped = []
        for level, pair in enumerate(self.down):
            maps = pair(functional.max_pool3d(maps, 2) if level else maps)
            skipped.append(maps)
        skipped.pop()
        for widen, pair in zip(reversed(self.widen), reversed(self.up), strict=True):
            maps = pair(torch.cat([skipped.pop(), widen(maps)], 1))
        return self.head(maps)


class CompactUNet(nn.Module):
    """This U-Net suits a CPU, which is slow on large, thin maps: each position of its first level is eight voxels."""

    def __init__(self, channels: int, classes: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.multiple = 2 ** len(widths)
        self.down = nn.ModuleList([nn.Sequential(block(8 * channels, widths[0]))])
        self.down.extend(nn.Sequential(block(a, b, 2), block(b, b)) for a, b in pairwise(widths))
        self.widen = nn.ModuleList(to_blocks(b, a) for a, b in pairwise(widths))
        self.up = nn.ModuleList(block(width, width) for width in widths[:-1])
        self.head = nn.Sequential(block(widths[0], widths[0]), to_blocks(widths[0], classes, BACKGROUND_START))

    def forward(self, image: Tensor) -> Tensor:
        """Return the logits at each voxel."""
        maps, skipped = fold(image), []
        for level in self.down:
            maps = level(maps)
            skipped.append(maps)
        skipped.pop()
        for widen, up in zip(reversed(self.widen), reversed(self.up), strict=True):
            maps = up(unfold(widen(maps)) + skipped.pop())
        return unfold(self.head(maps))
