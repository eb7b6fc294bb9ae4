"""What a segmentation network sees, and how it is trained."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from interfraction.imaging.body import normalised
from interfraction.imaging.grid import Grid
from interfraction.segmentation.dafcn import AttentionFCN, CompactAttentionFCN
from interfraction.segmentation.msrcnn import CompactMaskScoringRCNN, MaskScoringRCNN
from interfraction.segmentation.unet import CompactUNet, PaperUNet
from interfraction.training.patches import Augmentation

Network = PaperUNet | CompactUNet | MaskScoringRCNN | AttentionFCN
NETWORKS: dict[str, type[Network]] = {
    "paper": PaperUNet,
    "compact": CompactUNet,
    "msrcnn": MaskScoringRCNN,
    "compact msrcnn": CompactMaskScoringRCNN,
    "dafcn": AttentionFCN,
    "compact dafcn": CompactAttentionFCN,
}


@dataclass(frozen=True)
class SegmenterDesign:
    """All that running a network needs, and so what a bundle records of it."""

    network: str
    widths: tuple[int, ...]
    spacing_mm: tuple[float, float, float]
    shape: tuple[int, int, int]  # (z, y, x) of a training patch
    fixed_crop: bool = False  # it sees just that patch around the organs, and not whatever they span
    standardised_by: tuple[float, float] | None = None  # the training set's mean and deviation, in HU

    @classmethod
    def from_manifest(cls, values: dict[str, Any]) -> Self:
        fields: dict[str, Any] = {key: tuple(item) if isinstance(item, list) else item for key, item in values.items()}
        design = cls(**fields)
        if not (
            min(design.spacing_mm) >= 0.5 and max(*design.widths, *design.shape) <= 1024 and len(design.widths) <= 6
        ):
            raise ValueError("an impossible network")
        return design

    @property
    def patch(self) -> Grid:
        return Grid.centred(self.shape, self.spacing_mm)

    def build(self, organs: int) -> Network:
        network = NETWORKS[self.network](1 if self.standardised_by else 2, 1 + organs, self.widths)
        return network.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def normalised(self, hu: Tensor, tissue_hu: float) -> Tensor:
        """Scaled so that soft tissue reads alike on every scanner, unless the network takes HU as they come."""
        return hu if self.standardised_by else normalised(hu, tissue_hu)

    def channels(self, hu: Tensor) -> Tensor:
        """From levelled HU (batch, z, y, x): one standardised channel, or a soft-tissue window and a wide one."""
        if self.standardised_by:
            mean, deviation = self.standardised_by
            return ((hu - mean) / deviation)[:, None].contiguous(memory_format=torch.channels_last_3d)
        return torch.stack([2 * torch.tanh(hu / 200), (hu / 500).clamp(-2, 3)], 1)


@dataclass(frozen=True)
class SegmenterRecipe:
    design: SegmenterDesign
    changes: Augmentation
    rate: float
    batch: int = 2
    as_in_paper: bool = False  # its paper's losses, and Adam at a steady rate
    whole_site: bool = False  # a patch holds all of the organs, and is cut around them


@dataclass(frozen=True)
class Preset:
    organs: SegmenterRecipe
    locator: SegmenterRecipe  # a coarse network that finds the organs in a whole scan
    steps: int  # with no other budget
    domains: tuple[str, ...]


_SPOILING: dict[str, Any] = {"mirror": True, "shading_hu": 45.0, "contrast": 0.35, "noise_hu": 30.0, "tint_hu": 10.0}
_LOCATOR = SegmenterRecipe(
    SegmenterDesign("compact", (16, 32, 48), (7.0, 7.0, 7.0), (24, 40, 48)),
    Augmentation(12, 9, 0.04, 0.2, **_SPOILING),
    4e-3,
    batch=1,
)
_UNET = {
    "paper": Preset(
        SegmenterRecipe(
            SegmenterDesign("paper", (16, 32, 64, 128, 256, 512), (1.2, 1.2, 1.5), (128, 160, 160), True, (0.0, 1.0)),
            Augmentation(turn_degrees=5, shift_voxels=5, shear=0.02),
            rate=1e-4,
            as_in_paper=True,
        ),
        _LOCATOR,
        steps=10_000,
        domains=("cbct", "ct"),
    ),
    "small": Preset(
        SegmenterRecipe(
            SegmenterDesign("compact", (32, 64, 96, 128), (2.5, 2.5, 2.5), (48, 64, 48)),
            Augmentation(14, 12, 0.06, 0.24, 6.0, **_SPOILING),
            rate=3e-3,
        ),
        _LOCATOR,
        steps=6000,
        domains=("cbct", "ct", "pseudo"),
    ),
    "tiny": Preset(
        SegmenterRecipe(
            SegmenterDesign("compact", (24, 48, 64), (4.0, 4.0, 4.0), (32, 40, 32)),
            Augmentation(turn_degrees=5, shift_voxels=6, shear=0.02, stretch=0.1, mirror=True),
            rate=5e-3,
        ),
        _LOCATOR,
        steps=1000,
        domains=("cbct", "ct", "pseudo"),
    ),
}
# No mirroring: the abdomen's left is not like its right.
_ABDOMEN = Augmentation(10, 8, 0.06, 0.22, 7.0, **_SPOILING | {"mirror": False})
_MSRCNN = {
    "paper": Preset(
        SegmenterRecipe(
            SegmenterDesign("msrcnn", (16, 32, 64, 96, 128, 128), (2.0, 2.0, 2.5), (96, 96, 160), False, (0.0, 1.0)),
            Augmentation(turn_degrees=5, shift_voxels=5, shear=0.02),
            rate=2e-4,
            batch=1,
            as_in_paper=True,
            whole_site=True,
        ),
        _LOCATOR,
        steps=38_400,  # 400 epochs of 96 scans
        domains=("cbct",),
    ),
    "small": Preset(
        SegmenterRecipe(
            SegmenterDesign("compact msrcnn", (32, 64, 96, 96, 96), (3.0, 3.0, 4.0), (64, 64, 96)),
            _ABDOMEN,
            rate=3e-3,
            batch=1,
            whole_site=True,
        ),
        _LOCATOR,
        steps=6000,
        domains=("cbct", "ct", "pseudo"),
    ),
    "tiny": Preset(
        SegmenterRecipe(
            SegmenterDesign("compact msrcnn", (24, 48, 64, 64, 64), (4.5, 4.5, 5.0), (48, 48, 64)),
            replace(_ABDOMEN, shift_voxels=5),
            rate=5e-3,
            batch=1,
            whole_site=True,
        ),
        _LOCATOR,
        steps=1000,
        domains=("cbct", "ct", "pseudo"),
    ),
}


def _rivals(paper: str, compact: str, levels: int) -> dict[str, Preset]:
    """Another network with the R-CNN's input, widths and training, as the pancreas paper compares them."""
    presets = {}
    for name, preset in _MSRCNN.items():
        design = preset.organs.design
        network, widths = (paper, design.widths[:levels]) if name == "paper" else (compact, design.widths[:4])
        presets[name] = replace(
            preset, organs=replace(preset.organs, design=replace(design, network=network, widths=widths))
        )
    return presets


PRESETS = {"unet": _UNET, "msrcnn": _MSRCNN, "dafcn": _rivals("dafcn", "compact dafcn", 5)}
RIVAL_UNETS = _rivals("paper", "compact", 5)
