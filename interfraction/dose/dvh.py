"""A dose-volume histogram, and the figures that are read from it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import ndimage

from interfraction.dose.samples import Samples
from interfraction.imaging.grid import Array, Volume

_TAIL = np.geomspace(1e-6, 0.02, 24, endpoint=False)
SHARES = np.r_[0, _TAIL, np.linspace(0.02, 0.98, 97), 1 - _TAIL[::-1], 1]  # of the volume, from the hottest on
BINS = 20_000


@dataclass(frozen=True, eq=False)
class Dvh:
    volume_cc: float
    mean_gy: float
    doses_gy: Array  # the least dose in each of SHARES
    outside_cc: float = 0.0  # beyond the dose grid, and counted as 0 Gy

    def dose_to(self, percent: float) -> float:
        return float(np.interp(percent / 100, SHARES, self.doses_gy))

    def dose_to_cc(self, volume_cc: float) -> float:
        """Of a structure smaller than that, its least dose."""
        return self.dose_to(100 * volume_cc / self.volume_cc)

    def percent_at(self, dose_gy: float) -> float:
        """The part of the volume that gets at least a dose."""
        return 100 * float(np.interp(-dose_gy, -self.doses_gy, SHARES))

    def times(self, factor: float) -> "Dvh":
        return Dvh(self.volume_cc, self.mean_gy * factor, self.doses_gy * factor, self.outside_cc)

    def stored(self) -> list[float]:
        return np.r_[self.volume_cc, self.mean_gy, self.outside_cc, self.doses_gy].round(4).tolist()

    @classmethod
    def from_stored(cls, values: list[Any]) -> Self:
        return cls(values[0], values[1], np.array(values[3:]), values[2])


def dvh_of(samples: Samples, dose: Volume) -> Dvh:
    """The dose is interpolated linearly, and reaches half a voxel beyond its outermost points."""
    matrix, weights = np.linalg.inv(dose.grid.affine)[2::-1], samples.weights_cc
    index = matrix[:, :3] @ samples.points_mm + matrix[:, 3:]
    inside = ((index > -0.501) & (index < np.array(dose.grid.shape)[:, None] - 0.499)).all(0)
    gy = ndimage.map_coordinates(dose.array, index, float, order=1, mode="nearest") * inside
    highest, step = gy.max(), max(np.ptp(gy), 1e-9) / BINS
    held = np.bincount(((highest - gy) / step).astype(int), weights)
    curve = highest - step * np.searchsorted(held.cumsum() / held.sum(), SHARES - 1e-9)
    return Dvh(samples.volume_cc, float(gy @ weights) / samples.volume_cc, curve, float(weights[~inside].sum()))
