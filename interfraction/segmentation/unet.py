"""Two 3D U-Nets. Each takes (batch, channel, z, y, x) and gives a logit for the background and for each organ."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


class PaperUNet(nn.Module):
    """That of Léger et al. (Appl. Sci. 2020): at each level two padded convolutions with ReLU, and no normalisation."""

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
        skipped = []
        for level, pair in enumerate(self.down):
            maps = pair(functional.max_pool3d(maps, 2) if level else maps)
            skipped.append(maps)
        skipped.pop()
        for widen, pair in zip(reversed(self.widen), reversed(self.up), strict=True):
            maps = pair(torch.cat([skipped.pop(), widen(maps)], 1))
        return self.head(maps)


class CompactUNet(nn.Module):
    """For a CPU, which is slow on large, thin maps: each position of its first level speaks for eight voxels."""

    def __init__(self, channels: int, classes: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.multiple = 2 ** len(widths)
        self.down = nn.ModuleList([nn.Sequential(_block(8 * channels, widths[0]))])
        self.down.extend(nn.Sequential(_block(a, b, 2), _block(b, b)) for a, b in pairwise(widths))
        self.widen = nn.ModuleList(nn.Conv3d(b, 8 * a, 1) for a, b in pairwise(widths))
        self.up = nn.ModuleList(_block(width, width) for width in widths[:-1])
        self.head = nn.Sequential(_block(widths[0], widths[0]), last := nn.Conv3d(widths[0], 8 * classes, 1))
        # The eight voxels of a position start alike, or the contours would come out chequered.
        for layer in (*self.widen, last):
            for values in layer.parameters():
                values.data.view(8, -1)[1:] = values.data.view(8, -1)[0]
        # Most voxels are background, and starting from that saves the first hundred steps.
        assert last.bias is not None
        last.bias.data.view(8, classes)[:, 0] = 3

    def forward(self, image: Tensor) -> Tensor:
        maps, skipped = _fold(image), []
        for level in self.down:
            maps = level(maps)
            skipped.append(maps)
        skipped.pop()
        for widen, block in zip(reversed(self.widen), reversed(self.up), strict=True):
            maps = block(_unfold(widen(maps)) + skipped.pop())
        return _unfold(self.head(maps))


def _block(before: int, width: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv3d(before, width, 3, stride, 1, bias=False), nn.BatchNorm3d(width), nn.ReLU(True))


def _fold(maps: Tensor) -> Tensor:
    """Each 2 x 2 x 2 block of voxels into channels, which come last in memory."""
    n, c, z, y, x = maps.shape
    blocks = maps.reshape(n, c, z // 2, 2, y // 2, 2, x // 2, 2).permute(0, 2, 4, 6, 3, 5, 7, 1)
    return blocks.reshape(n, z // 2, y // 2, x // 2, 8 * c).movedim(-1, 1)


def _unfold(maps: Tensor) -> Tensor:
    n, c, z, y, x = maps.shape
    blocks = maps.movedim(1, -1).reshape(n, z, y, x, 2, 2, 2, c // 8).permute(0, 1, 4, 2, 5, 3, 6, 7)
    return blocks.reshape(n, 2 * z, 2 * y, 2 * x, c // 8).movedim(-1, 1)
