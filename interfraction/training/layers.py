"""The networks share these layers. Maps are (batch, channel, z, y, x), with the channels last in memory."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Convolution(nn.Conv3d):
    """This padded convolution avoids torch 2.13's wrong bfloat16 weight gradient on a CPU for tiny maps."""

    def __init__(self, before: int, width: int, stride: int = 1, kernel: int = 3, bias: bool = True) -> None:
        super().__init__(before, width, kernel, stride, kernel // 2, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        """Convolve, in float32 if the CPU is autocasting and the map has a side of one or two."""
        if min(input.shape[2:]) > 2 or not torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)


def block(before: int, width: int, stride: int = 1, grouped: bool = False) -> nn.Sequential:
    """Return convolution, normalisation and ReLU. A map too small for batch statistics should be `grouped`."""
    normalise = nn.GroupNorm(max(width // 16, 1), width) if grouped else nn.BatchNorm3d(width)
    return nn.Sequential(Convolution(before, width, stride, bias=False), normalise, nn.ReLU(True))


def plain(before: int, width: int, stride: int = 1, kernel: int = 3) -> nn.Sequential:
    """Return convolution and ReLU, initialised to keep the signal's size."""
    convolution = Convolution(before, width, stride, kernel)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(convolution, nn.ReLU(True))


def silent(layer: nn.Conv3d | nn.Linear, bias: float = 0.0) -> nn.Module:
    """Initialise a layer so that it starts by giving `bias`, whatever its input."""
    assert layer.bias is not None
    nn.init.zeros_(layer.weight)
    nn.init.constant_(layer.bias, bias)
    return layer


class Residual(nn.Module):
    """Two convolutions go around a shortcut. The block starts as the shortcut alone, so it needs no normalisation."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.change = nn.Sequential(plain(width, width), silent(Convolution(width, width)))

    def forward(self, maps: Tensor) -> Tensor:
        """Return the maps plus their learned change."""
        return maps + self.change(maps)


def to_blocks(before: int, width: int, first_bias: float | None = None) -> nn.Conv3d:
    """Return the layer before `unfold`. A position's eight voxels start alike, or contours would be chequered."""
    layer = nn.Conv3d(before, 8 * width, 1)
    for values in layer.parameters():
        values.data.view(8, -1)[1:] = values.data.view(8, -1)[0]
    if first_bias is not None and layer.bias is not None:
        layer.bias.data.view(8, width)[:, 0] = first_bias
    return layer


def fold(maps: Tensor) -> Tensor:
    """Move each 2 x 2 x 2 block of voxels into channels, which halves the resolution."""
    n, c, z, y, x = maps.shape
    blocks = maps.reshape(n, c, z // 2, 2, y // 2, 2, x // 2, 2).permute(0, 2, 4, 6, 3, 5, 7, 1)
    return blocks.reshape(n, z // 2, y // 2, x // 2, 8 * c).movedim(-1, 1)


def unfold(maps: Tensor) -> Tensor:
    """Move channels back into 2 x 2 x 2 blocks of voxels, which is the inverse of `fold`."""
    n, c, z, y, x = maps.shape
    blocks = maps.movedim(1, -1).reshape(n, z, y, x, 2, 2, 2, c // 8).permute(0, 1, 4, 2, 5, 3, 6, 7)
    return blocks.reshape(n, 2 * z, 2 * y, 2 * x, c // 8).movedim(-1, 1)


def cropped(maps: Tensor, like: Tensor) -> Tensor:
    """Crop maps to the size of `like`, since a map of odd size comes back from the level below one longer."""
    z, y, x = like.shape[-3:]
    return maps[..., :z, :y, :x]


def enlarged(maps: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Resize maps to a shape by trilinear interpolation."""
    return functional.interpolate(maps, tuple(shape), mode="trilinear")
