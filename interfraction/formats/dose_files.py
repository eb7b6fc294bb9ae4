"""The running sums of a course's dose are stored in each scan's result folder."""

import uuid
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from interfraction.durable import sync
from interfraction.imaging.grid import Array, Grid, Volume

LEVELS = 65535


@dataclass(frozen=True, eq=False)
class Sums:
    """The sums hold the dose accumulated so far, and the typical fraction from which the rest is projected."""

    accumulated: Volume
    typical: Array  # one fraction, as the mean of the scanned days of this plan
    days: int  # in that mean
    expected: Array | None = None  # had each fraction gone as planned; None if all were of this one plan


def sums_path(folder: Path, key: str) -> Path:
    """Return the file in a result folder that holds the sums with a given key."""
    return folder / f"dose-{key[:16]}.npz"


def save_sums(sums: Sums, path: Path) -> None:
    """Write the sums as 16-bit counts, whole or not at all, and flush them to the disk."""
    grids = [array for array in (sums.accumulated.array, sums.typical, sums.expected) if array is not None]
    steps = np.array([max(float(array.max()), 1e-9) / LEVELS for array in grids])
    scaled = (array * np.float32(1 / step) for array, step in zip(grids, steps, strict=True))
    counts = [np.rint(array).clip(0, LEVELS).astype(np.uint16) for array in scaled]
    partial = path.with_name(f".{uuid.uuid4().hex}.npz")
    np.savez(partial, counts=counts, steps=steps, affine=sums.accumulated.grid.affine, days=sums.days)
    sync([partial])
    partial.replace(path)
    sync([path.parent])


def load_sums(path: Path) -> Sums:
    """Read what `save_sums` wrote, in Gy."""
    with np.load(path) as stored:
        accumulated, typical, *expected = stored["counts"] * stored["steps"].astype(np.float32)[:, None, None, None]
        return Sums(
            Volume(accumulated, Grid(accumulated.shape, stored["affine"])), typical, int(stored["days"]), *expected
        )
