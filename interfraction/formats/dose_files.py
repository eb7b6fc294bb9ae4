"""The running sums of a course's dose, as each scan's result folder keeps them."""

import uuid
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from interfraction.durable import sync
from interfraction.imaging.grid import Array, Grid, Volume

LEVELS = 65535


@dataclass(frozen=True, eq=False)
class Sums:
    accumulated: Volume
    typical: Array  # one fraction, as the mean of the scanned days of this plan
    days: int  # in that mean


def sums_path(folder: Path, key: str) -> Path:
    return folder / f"dose-{key[:16]}.npz"


def save_sums(sums: Sums, path: Path) -> None:
    grids = sums.accumulated.array, sums.typical
    steps = np.array([max(float(array.max()), 1e-9) / LEVELS for array in grids])
    counts = [
        np.rint(array * np.float32(1 / step)).clip(0, LEVELS).astype(np.uint16)
        for array, step in zip(grids, steps, strict=True)
    ]
    partial = path.with_name(f".{uuid.uuid4().hex}.npz")
    np.savez(partial, counts=counts, steps=steps, affine=sums.accumulated.grid.affine, days=sums.days)
    sync([partial])
    partial.replace(path)
    sync([path.parent])


def load_sums(path: Path) -> Sums:
    with np.load(path) as stored:
        accumulated, typical = (
            array * np.float32(step) for array, step in zip(stored["counts"], stored["steps"], strict=True)
        )
        return Sums(Volume(accumulated, Grid(accumulated.shape, stored["affine"])), typical, int(stored["days"]))
