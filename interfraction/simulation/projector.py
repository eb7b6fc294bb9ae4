"""Parallel-beam projection and filtered back-projection work on every slice of a stack at once.

Each ray, or pixel, is a weighted sum of rows of a table that has a column for each slice, which `embedding_bag` does
quickly on a CPU and on CUDA.
"""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True, eq=False)
class Projector:
    """A projector takes square slices whose content lies within the inscribed circle. Lengths are in pixels."""

    side: int
    views: int  # over half a turn
    _rays: tuple[Tensor, Tensor]
    _pixels: tuple[Tensor, Tensor]

    def project(self, slices: Tensor) -> Tensor:
        """Turn slices (z, y, x) into line integrals (z, view, u)."""
        return _sums(slices, *self._rays).unflatten(1, (self.views, self.side))

    def reconstruct(self, sinogram: Tensor) -> Tensor:
        """Invert `project`, by back-projection with the Shepp-Logan filter."""
        offsets = torch.fft.fftfreq(2 * self.side, 1 / (2 * self.side), device=sinogram.device)
        ramp = torch.fft.rfft(2 / (torch.pi**2 * (1 - 4 * offsets**2)))
        filtered = torch.fft.irfft(torch.fft.rfft(sinogram, 2 * self.side) * ramp)[..., : self.side]
        return _sums(filtered, *self._pixels).unflatten(1, (self.side, self.side)) * (torch.pi / self.views)


@lru_cache(maxsize=2)
def projector(side: int, views: int, device: torch.device) -> Projector:
    """Return a projector for a slice size and a number of views, whose tables are cached."""
    angles = torch.arange(views, device=device) * (torch.pi / views)
    cos, sin, middle = angles.cos(), angles.sin(), (side - 1) / 2
    steps = torch.arange(side, device=device)
    along = steps - middle

    # Joseph's method: a ray steps along whichever axis it follows more closely, and interpolates across it.
    by_rows = cos.abs() >= sin.abs()
    major, minor = (torch.where(by_rows, a, b)[:, None, None] for a, b in ((cos, sin), (sin, cos)))
    across, weights = _taps((along[:, None] - along * minor) / major + middle, side)
    index = torch.where(by_rows[:, None, None, None], steps[:, None] * side + across, across * side + steps[:, None])
    rays = index.reshape(views * side, -1).int(), (weights / major.abs()[..., None]).reshape(views * side, -1)

    cells, weights = _taps(along[:, None] * cos + along[:, None, None] * sin + middle, side)
    index = cells + side * torch.arange(views, device=device)[:, None]
    return Projector(side, views, rays, (index.reshape(side**2, -1).int(), weights.reshape(side**2, -1)))


def _taps(position: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Return the two neighbours of each position, with their weights, in a new last axis."""
    index = position.floor()[..., None] + torch.arange(2, device=position.device)
    weights = (1 - (index - position[..., None]).abs()) * ((index >= 0) & (index < size))
    return index.clamp(0, size - 1).int(), weights


def _sums(stack: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    table = stack.flatten(1).T.contiguous()
    return functional.embedding_bag(index, table, mode="sum", per_sample_weights=weights).T.contiguous()
