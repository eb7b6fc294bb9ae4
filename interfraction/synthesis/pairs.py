"""A cycleGAN's training pairs are cached on disk, and cut into patches."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from interfraction.imaging.grid import AIR_HU, Grid
from interfraction.imaging.resample import lattice, tensor
from interfraction.simulation.canvas import smooth_noise
from interfraction.synthesis.presets import GeneratorDesign
from interfraction.training.bundles import load_tensors, save_tensors
from interfraction.training.patches import Augmentation


@dataclass(frozen=True, eq=False)
class Pair:
    """A pair is a CBCT and a CT of the same anatomy on the same grid."""

    cbct_hu: Tensor  # int16, air beyond the field of view
    ct_hu: Tensor  # int16, likewise
    body: Tensor  # the imaged patient, and a little air
    tissue_hu: float  # of the CBCT

    def save(self, path: Path) -> None:
        """Write the pair as a safetensors file."""
        arrays = {"cbct_hu": self.cbct_hu, "ct_hu": self.ct_hu, "body": self.body}
        save_tensors(arrays, path, "tissue_hu", self.tissue_hu)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read what `save` wrote."""
        arrays, tissue_hu = load_tensors(path, "tissue_hu")
        return cls(**arrays, tissue_hu=tissue_hu)


def cut_pair(
    pair: Pair, design: GeneratorDesign, changes: Augmentation, random: np.random.Generator, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """Cut a random patch of the CBCT and CT, in thousands of HU, and of the body: (1, 1, z, y, x), uninterpolated."""
    whole = Grid.centred(tuple(pair.body.shape), design.spacing_mm)  # type: ignore[arg-type]
    spare = whole.size - design.patch.size
    start = random.integers(np.minimum(spare, 0) - 4, np.maximum(spare, 0) + 5)
    window = whole.window(start, start + design.patch.size)
    common, parts = whole.overlap(window), []
    for values, outside in ((pair.cbct_hu, AIR_HU), (pair.ct_hu, AIR_HU), (pair.body, 0)):
        parts.append(torch.full(design.shape, float(outside), device=device))
        parts[-1][window.slices_of(common)] = values[whole.slices_of(common)].to(device)
    parts[0] = design.normalised(parts[0], pair.tissue_hu)
    if changes.shading_hu and random.random() < 0.6:
        parts = _on_another_imager(parts, design.patch, changes, random)
    flips = [axis for axis in (1, 3) if changes.mirror and random.random() < 0.5]
    cbct, ct, body = torch.stack(parts).flip(flips)[:, None, None]
    return cbct / 1000, ct / 1000, body


def _on_another_imager(
    parts: list[Tensor], grid: Grid, changes: Augmentation, random: np.random.Generator
) -> list[Tensor]:
    """Vary the shading and contrast. Half of the time also narrow the field, whose truncation shades far more."""
    hu, ct_hu, body = parts
    x, y, _ = lattice((1, *grid.shape[1:]), tensor(grid.affine, hu.device))
    is_narrow, radius_mm = random.random() < 0.5, random.uniform(115, 150)
    x, y = ((at - random.normal(0, 20) * is_narrow) / radius_mm for at in (x, y))
    square = x * x + y * y
    level, across, down, cupping = random.normal(0, (0.5, 0.3, 0.8, 0.6))
    shading = level + across * x + down * y + cupping * (square - 0.6)
    if is_narrow:
        rim, *slopes = random.normal(0, (1.5, 2, 3))
        shading = 2 * shading + (rim + slopes[0] * x + slopes[1] * y) * square.clamp(max=1) ** 2
    shading = shading + smooth_noise(grid, 90, 1, random, hu.device)[0] * random.uniform(0, 0.6)
    shading = (changes.shading_hu * shading).clamp(min=-550)
    contrast = np.exp(random.uniform(-1, 1) * changes.contrast) - 1
    hu = hu + (1 + hu / 900).clamp(0, 1) * (shading + contrast * hu.clamp(min=-200))
    unseen = (square > 1) & is_narrow
    return [hu.masked_fill(unseen, AIR_HU), ct_hu.masked_fill(unseen, AIR_HU), body * ~unseen]
