"""The presets give each cycleGAN's input, size and training."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from interfraction.imaging.body import normalised
from interfraction.imaging.grid import Grid
from interfraction.synthesis.networks import CompactGenerator, PaperGenerator
from interfraction.training.bundles import with_tuples
from interfraction.training.patches import Augmentation

GENERATORS: dict[str, type[PaperGenerator | CompactGenerator]] = {"paper": PaperGenerator, "compact": CompactGenerator}


@dataclass(frozen=True)
class GeneratorDesign:
    """A design is all that running a generator needs besides its weights, and so what a bundle records."""

    network: str
    widths: tuple[int, ...]
    spacing_mm: tuple[float, float, float]
    shape: tuple[int, int, int]  # (z, y, x) of a training patch
    tile: tuple[int, int, int]  # the most that it is shown of a scan at once
    levels: bool  # whether each CBCT is first normalised; bundles store it under this name

    @classmethod
    def from_manifest(cls, values: dict[str, Any]) -> Self:
        """Read a design from a bundle's manifest, raising ValueError if it is impossibly large."""
        design = cls(**with_tuples(values))
        tiles_fit = all(n in range(64, 257, 8) for n in design.tile)
        if min(design.spacing_mm) < 0.5 or max(design.widths) > 1024 or not tiles_fit:
            raise ValueError("an impossible network")
        return design

    @property
    def patch(self) -> Grid:
        """Return the grid of a training patch, centred on the origin."""
        return Grid.centred(self.shape, self.spacing_mm)

    def build(self) -> PaperGenerator | CompactGenerator:
        """Return an untrained generator."""
        return GENERATORS[self.network](self.widths).to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def normalised(self, hu: Tensor, tissue_hu: float) -> Tensor:
        """Scale HU so that soft tissue reads alike on every scanner, unless the network takes them as they are."""
        return normalised(hu, tissue_hu) if self.levels else hu


@dataclass(frozen=True)
class CycleGanRecipe:
    """A recipe says how a cycleGAN is trained: its networks, augmentation, optimiser and loss weights."""

    design: GeneratorDesign
    discriminator: tuple[int, ...]  # its widths
    changes: Augmentation
    rate: float
    momentum: float
    cycle: float  # the weight of that loss, against 1 for the paired loss
    adversarial: float  # likewise
    steps: int  # with no other budget
    as_in_paper: bool = False  # Adam at a steady rate


_SMALL_DESIGN = GeneratorDesign("compact", (16, 32, 48), (3.0, 3.0, 3.0), (24, 96, 112), (96, 192, 192), True)
_TINY_DESIGN = GeneratorDesign("compact", (16, 16, 16), (5.0, 5.0, 5.0), (16, 56, 64), (96, 192, 192), True)
_CHANGES = Augmentation(turn_degrees=0, shift_voxels=0, shear=0, mirror=True, shading_hu=60.0, contrast=0.15)
_SMALL = CycleGanRecipe(
    _SMALL_DESIGN, (8, 16, 32, 32, 32, 32), _CHANGES, rate=2e-3, momentum=0.9, cycle=0.1, adversarial=0.001, steps=3000
)
PRESETS = {
    "paper": CycleGanRecipe(
        GeneratorDesign("paper", (32, 64, 128), (1.5, 1.5, 2.0), (64, 96, 96), (96, 160, 160), False),
        (32, 64, 128, 256, 256, 256),
        Augmentation(turn_degrees=0, shift_voxels=0, shear=0),
        rate=2e-4,
        momentum=0.5,
        cycle=1.0,
        adversarial=0.1,
        steps=150_000,
        as_in_paper=True,
    ),
    "small": _SMALL,
    "tiny": replace(_SMALL, design=_TINY_DESIGN, discriminator=(8, 16, 16, 16, 16, 16), steps=600),
}
