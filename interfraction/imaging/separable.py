"""Separable linear filters act along one axis at a time, as matrix products."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from interfraction.imaging.grid import Array

TILE = 48


@dataclass(frozen=True, eq=False)
class Band:
    """A band is a filter's matrix. On a CPU a large one is cut into tiles of rows that read only what they need."""

    tiles: tuple[tuple[int, Tensor], ...]  # the first input, and the weights from there on
    growth: float

    @classmethod
    def of(cls, weights: Array, device: torch.device) -> Self:
        """Cut a dense matrix of weights (output, input) into tiles on a device."""
        rows, columns = weights.shape
        count = round(min(rows, columns) / TILE) if device.type == "cpu" and columns > 2 * TILE else 1
        tiles = []
        for tile in np.array_split(weights, max(count, 1)):
            used = np.flatnonzero(tile.any(0))
            first, last = used[[0, -1]].tolist() if len(used) else (0, 0)
            tiles.append((first, torch.as_tensor(tile[:, first : last + 1].astype(np.float32), device=device)))
        return cls(tuple(tiles), rows / columns)


def along_axes(values: Tensor, bands: Sequence[Band]) -> Tensor:
    """Apply one band along each of x, y and z, those that shrink the array first."""
    for axis in sorted(range(3), key=lambda axis: bands[axis].growth):
        band = bands[axis]
        parts = [_product(values, first, weights, axis) for first, weights in band.tiles]
        values = parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1 - axis)
    return values


def _product(values: Tensor, first: int, weights: Tensor, axis: int) -> Tensor:
    part = values.narrow(-1 - axis, first, weights.shape[1])
    if axis == 0:
        return part @ weights.T
    if axis == 1:
        return weights @ part
    return (weights @ part.flatten(-2)).unflatten(-1, part.shape[-2:])
