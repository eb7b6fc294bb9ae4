"""A feature pyramid is an encoder and a decoder, joined at each level.

Each gives a logit for the background and each organ at every voxel, and its decoder's maps by their stride in voxels.
"""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from interfraction.segmentation.unet import BACKGROUND_START
from interfraction.training.layers import Residual, block, cropped, fold, to_blocks, unfold

Levels = dict[int, Tensor]


class PaperPyramid(nn.Module):
    """Each level has a convolution or a deconvolution and three ResNet blocks, as in Dai et al. (Med. Phys. 2021)."""

    def __init__(self, channels: int, classes: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.widths = {2**level: width for level, width in enumerate(widths)}
        self.down = nn.ModuleList(
            nn.Sequential(block(a, b, 2 if level else 1, grouped=True), *_three(b))
            for level, (a, b) in enumerate(pairwise((channels, *widths)))
        )
        self.widen = nn.ModuleList(nn.ConvTranspose3d(b, a, 2, 2) for a, b in pairwise(widths))
        self.up = nn.ModuleList(nn.Sequential(*_three(width)) for width in widths[:-1])
        self.head = nn.Conv3d(widths[0], classes, 1)

    def forward(self, maps: Tensor) -> tuple[Tensor, Levels]:
        """Return the logits at each voxel, and the decoder's maps by their stride."""
        levels = {}
        for stride, level in zip(self.widths, self.down, strict=True):
            levels[stride] = maps = level(maps)
        for stride, widen, up in reversed(list(zip(self.widths, self.widen, self.up, strict=False))):
            levels[stride] = maps = up(cropped(widen(maps), levels[stride]) + levels[stride])
        return self.head(maps), levels


class CompactPyramid(nn.Module):
    """This pyramid suits a CPU: the finest level, that of the voxels, is folded into the channels of the next."""

    def __init__(self, channels: int, classes: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.widths = {2 ** (level + 1): width for level, width in enumerate(widths)}
        self.down = nn.ModuleList([block(8 * channels, widths[0])])
        self.down.extend(
            nn.Sequential(block(a, b, 2, level > 0), block(b, b, 1, level > 0))
            for level, (a, b) in enumerate(pairwise(widths))
        )
        self.widen = nn.ModuleList(to_blocks(b, a) for a, b in pairwise(widths))
        self.up = nn.ModuleList(block(width, width, 1, level > 1) for level, width in enumerate(widths[:-1]))
        self.head = nn.Sequential(block(widths[0], widths[0]), to_blocks(widths[0], classes, BACKGROUND_START))

    def forward(self, image: Tensor) -> tuple[Tensor, Levels]:
        """Return the logits at each voxel, and the decoder's maps by their stride, which starts at 2."""
        maps, levels = fold(image), {}
        for stride, level in zip(self.widths, self.down, strict=True):
            levels[stride] = maps = level(maps)
        for stride, widen, up in reversed(list(zip(self.widths, self.widen, self.up, strict=False))):
            levels[stride] = maps = up(cropped(unfold(widen(maps)), levels[stride]) + levels[stride])
        return unfold(self.head(maps)), levels


def _three(width: int) -> list[nn.Module]:
    return [Residual(width) for _ in range(3)]
