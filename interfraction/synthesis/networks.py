"""The generators and the discriminator of the 3D cycleGAN take (batch, 1, z, y, x), in thousands of HU.

No layer normalises by the image it is shown, so a voxel's result does not depend on the tile that holds it.
A generator gives a gain and an offset for each voxel, and the new image is `gain * image + offset`.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from interfraction.training.layers import Convolution, Residual, plain, silent, to_blocks, unfold

BLOCKS = 9
HIGHEST = 3.0  # thousands of HU


class PaperGenerator(nn.Module):
    """The generator of Dai et al. (Med. Phys. 2021) paints the image anew, so its gain is zero."""

    multiple, stride = 4, 1  # of the input's size; of the output's positions

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        thin, middle, wide = widths
        self.layers = nn.Sequential(
            *(plain(1, thin), plain(thin, middle, 2), plain(middle, wide, 2)),
            *(Residual(wide) for _ in range(BLOCKS)),
            *(nn.ConvTranspose3d(wide, middle, 4, 2, 1), nn.ReLU(True)),
            *(nn.ConvTranspose3d(middle, thin, 4, 2, 1), nn.ReLU(True)),
            *(plain(thin, thin), nn.Conv3d(thin, 1, 3, padding=1)),
        )

    def forward(self, image: Tensor) -> Tensor:
        """Return the gain and the offset at each voxel, as two channels."""
        offset = HIGHEST * torch.tanh(self.layers(image).float() / HIGHEST)
        return torch.cat([torch.zeros_like(offset), offset], 1)


class CompactGenerator(nn.Module):
    """This generator suits a CPU: it has the same layers at half the resolution, with lateral connections.

    Its gain is positive and, like its offset, smooth. So every edge in its result is one of the scan's own.
    """

    multiple, stride = 8, 2

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        thin, middle, wide = widths
        self.down = nn.ModuleList([plain(2, thin), plain(thin, middle, 2), plain(middle, wide, 2)])
        self.blocks = nn.Sequential(*(Residual(wide) for _ in range(BLOCKS)))
        self.widen = nn.ModuleList([to_blocks(wide, middle), to_blocks(middle, thin)])
        self.head = nn.Sequential(plain(thin, thin), silent(nn.Conv3d(thin, 2, 1)))

    def forward(self, image: Tensor) -> Tensor:
        """Return the gain and the offset at half the resolution, as two channels."""
        coarse, levels = functional.avg_pool3d(image, 2), []
        maps = torch.cat([2 * coarse, 2 * torch.tanh(5 * coarse)], 1).contiguous(memory_format=torch.channels_last_3d)
        for down in self.down:
            levels.append(maps := down(maps))
        maps = self.blocks(levels.pop())
        for widen in self.widen:
            maps = torch.relu(unfold(widen(maps)) + levels.pop())
        contrast, offset = self.head(maps).float().chunk(2, 1)
        return torch.cat([torch.exp(0.7 * torch.tanh(contrast)), offset / 5], 1)


class Discriminator(nn.Module):
    """The discriminator is six convolutions of stride two and a fully connected layer."""

    def __init__(self, widths: Sequence[int], shape: tuple[int, int, int]) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before, width in pairwise((1, *widths)):
            layers += [convolution := Convolution(before, width, 2), nn.LeakyReLU(0.2, True)]
            nn.init.kaiming_normal_(convolution.weight, 0.2)
        positions = torch.Size(-(-n // 2 ** len(widths)) for n in shape).numel()
        self.layers = nn.Sequential(*layers, nn.Flatten(), nn.Linear(widths[-1] * positions, 1))

    def forward(self, image: Tensor) -> Tensor:
        """Return the logit that each image is real. The sigmoid is taken within the loss."""
        return self.layers(image).float()
