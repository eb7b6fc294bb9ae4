"""What a cycleGAN sees, and how it is trained."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from interfraction.imaging.body import normalised
from interfraction.imaging.grid import Grid
from interfraction.synthesis.networks import CompactGenerator, PaperGenerator
from interfraction.training.patches import Augmentation

GENERATORS: dict[str, type[PaperGenerator | CompactGenerator]] = {"paper": PaperGenerator, "compact": CompactGenerator}


@dataclass(frozen=True)
class GeneratorDesign:
    """All that running a generator needs, and so what a bundle records of it."""

    network: str
    widths: tuple[int, ...]
    spacing_mm: tuple[float, float, float]
    shape: tuple[int, int, int]  # (z, y, x) of a training patch
    tile: tuple[int, int, int]  # the most that it is shown of a scan at once
    levels: bool  # each CBCT's soft tissue is first scaled to read about right

    @classmethod
    def from_manifest(cls, values: dict[str, Any]) -> Self:
        fields: dict[str, Any] = {key: tuple(item) if isinstance(item, list) else item for key, item in values.items()}
        design = cls(**fields)
        if (
            min(design.spacing_mm) < 0.5
            or max(design.widths) > 1024
            or not all(n in range(64, 257, 8) for n in design.tile)
        ):
            raise ValueError("an impossible network")
        return design

    @property
    def patch(self) -> Grid:
        return Grid.centred(self.shape, self.spacing_mm)

    def build(self) -> PaperGenerator | CompactGenerator:
        return GENERATORS[self.network](self.widths).to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def normalised(self, hu: Tensor, tissue_hu: float) -> Tensor:
        return normalised(hu, tissue_hu) if self.levels else hu


@dataclass(frozen=True)
class CycleGanRecipe:
    design: GeneratorDesign
    discriminator: tuple[int, ...]  # its widths
    changes: Augmentation
    rate: float
    momentum: float
    cycle: float  # the weight of that loss, against 1 for the paired loss
    adversarial: float  # likewise
    steps: int  # with no other budget
    as_in_paper: bool = False  # Adam at a steady rate


_SMALL = GeneratorDesign("compact", (16, 32, 48), (3.0, 3.0, 3.0), (24, 96, 112), (96, 192, 192), True)
_CHANGES = Augmentation(turn_degrees=0, shift_voxels=0, shear=0, mirror=True, shading_hu=60.0, contrast=0.15)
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
    "small": CycleGanRecipe(
        _SMALL, (8, 16, 32, 32, 32, 32), _CHANGES, rate=2e-3, momentum=0.9, cycle=0.1, adversarial=0.001, steps=3000
    ),
    "tiny": CycleGanRecipe(
        GeneratorDesign("compact", (16, 16, 16), (5.0, 5.0, 5.0), (16, 56, 64), (96, 192, 192), True),
        (8, 16, 16, 16, 16, 16),
        _CHANGES,
        rate=2e-3,
        momentum=0.9,
        cycle=0.1,
        adversarial=0.001,
        steps=600,
    ),
}
