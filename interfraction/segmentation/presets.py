"""The presets give each segmentation network's input, size and training."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from interfraction.imaging.body import normalised
from interfraction.imaging.grid import Grid
from interfraction.segmentation.dafcn import AttentionFCN, CompactAttentionFCN
from interfraction.segmentation.msrcnn import CompactMaskScoringRCNN, MaskScoringRCNN
from interfraction.segmentation.unet import CompactUNet, PaperUNet
from interfraction.training.bundles import with_tuples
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
    """A design is all that running a network needs besides its weights, and so what a bundle records."""

    network: str
    widths: tuple[int, ...]
    spacing_mm: tuple[float, float, float]
    shape: tuple[int, int, int]  # (z, y, x) of a training patch
    fixed_crop: bool = False  # it sees just that patch around the organs, and not whatever they span
    standardised_by: tuple[float, float] | None = None  # the training set's mean and deviation, in HU

    @classmethod
    def from_manifest(cls, values: dict[str, Any]) -> Self:
        """Read a design from a bundle's manifest, raising ValueError if it is impossibly large."""
        design = cls(**with_tuples(values))
        largest = max(*design.widths, *design.shape)
        if not (min(design.spacing_mm) >= 0.5 and largest <= 1024 and len(design.widths) <= 6):
            raise ValueError("an impossible network")
        return design

    @property
    def patch(self) -> Grid:
        """Return the grid of a training patch, centred on the origin."""
        return Grid.centred(self.shape, self.spacing_mm)

    def build(self, organs: int) -> Network:
        """Return an untrained network for a number of organs."""
        network = NETWORKS[self.network](1 if self.standardised_by else 2, 1 + organs, self.widths)
        return network.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def normalised(self, hu: Tensor, tissue_hu: float) -> Tensor:
        """Scale HU so that soft tissue reads alike on every scanner, unless the network takes them as they are."""
        return hu if self.standardised_by else normalised(hu, tissue_hu)

    def channels(self, hu: Tensor) -> Tensor:
        """Turn normalised HU (batch, z, y, x) into one standardised channel, or a soft-tissue and a wide window."""
        if self.standardised_by:
            mean, deviation = self.standardised_by
            return ((hu - mean) / deviation)[:, None].contiguous(memory_format=torch.channels_last_3d)
        return torch.stack([2 * torch.tanh(hu / 200), (hu / 500).clamp(-2, 3)], 1)


@dataclass(frozen=True)
class SegmenterRecipe:
    """A recipe says how one network is trained: its design, augmentation, learning rate and batch."""

    design: SegmenterDesign
    changes: Augmentation
    rate: float
    batch: int = 2
    as_in_paper: bool = False  # its paper's losses, and Adam at a steady rate
    whole_site: bool = False  # a patch holds all of the organs, and is cut around them


_VARIATION: dict[str, Any] = {"mirror": True, "shading_hu": 45.0, "contrast": 0.35, "noise_hu": 30.0, "tint_hu": 10.0}
_LOCATOR_DESIGN = SegmenterDesign("compact", (16, 32, 48), (7.0, 7.0, 7.0), (24, 40, 48))
_LOCATOR = SegmenterRecipe(_LOCATOR_DESIGN, Augmentation(12, 9, 0.04, 0.2, **_VARIATION), rate=4e-3, batch=1)


@dataclass(frozen=True)
class Preset:
    """A preset gives the recipes of the fine network and the locator, and their default budget and data."""

    organs: SegmenterRecipe
    steps: int  # with no other budget
    domains: tuple[str, ...] = ("cbct", "ct", "pseudo")
    locator: SegmenterRecipe = _LOCATOR  # a coarse network that finds the organs in a whole scan


_SLIGHT = Augmentation(turn_degrees=5, shift_voxels=5, shear=0.02)
_PAPER_UNET = SegmenterDesign("paper", (16, 32, 64, 128, 256, 512), (1.2, 1.2, 1.5), (128, 160, 160), True, (0.0, 1.0))
_SMALL_UNET = SegmenterDesign("compact", (32, 64, 96, 128), (2.5, 2.5, 2.5), (48, 64, 48))
_TINY_UNET = SegmenterDesign("compact", (24, 48, 64), (4.0, 4.0, 4.0), (32, 40, 32))
_UNET = {
    "paper": Preset(SegmenterRecipe(_PAPER_UNET, _SLIGHT, 1e-4, as_in_paper=True), 10_000, ("cbct", "ct")),
    "small": Preset(SegmenterRecipe(_SMALL_UNET, Augmentation(14, 12, 0.06, 0.24, 6.0, **_VARIATION), 3e-3), 6000),
    "tiny": Preset(SegmenterRecipe(_TINY_UNET, replace(_SLIGHT, shift_voxels=6, stretch=0.1, mirror=True), 5e-3), 1000),
}

# No mirroring: the abdomen's left is not like its right.
_ABDOMEN = Augmentation(10, 8, 0.06, 0.22, 7.0, **_VARIATION | {"mirror": False})
_PAPER_RCNN = SegmenterDesign("msrcnn", (16, 32, 64, 96, 128, 128), (2.0, 2.0, 2.5), (96, 96, 160), False, (0.0, 1.0))
_SMALL_RCNN = SegmenterDesign("compact msrcnn", (32, 64, 96, 96, 96), (3.0, 3.0, 4.0), (64, 64, 96))
_TINY_RCNN = SegmenterDesign("compact msrcnn", (24, 48, 64, 64, 64), (4.5, 4.5, 5.0), (48, 48, 64))
_whole_site = partial(SegmenterRecipe, batch=1, whole_site=True)
_MSRCNN = {
    # The paper trains for 400 epochs of 96 scans.
    "paper": Preset(_whole_site(_PAPER_RCNN, _SLIGHT, rate=2e-4, as_in_paper=True), steps=38_400, domains=("cbct",)),
    "small": Preset(_whole_site(_SMALL_RCNN, _ABDOMEN, rate=3e-3), steps=6000),
    "tiny": Preset(_whole_site(_TINY_RCNN, replace(_ABDOMEN, shift_voxels=5), rate=5e-3), steps=1000),
}


def _rivals(paper: str, compact: str, levels: int) -> dict[str, Preset]:
    """Return presets of another network with the R-CNN's input, widths and training, as Dai et al. compare them."""
    presets = {}
    for name, preset in _MSRCNN.items():
        design = preset.organs.design
        network, widths = (paper, design.widths[:levels]) if name == "paper" else (compact, design.widths[:4])
        rival = replace(design, network=network, widths=widths)
        presets[name] = replace(preset, organs=replace(preset.organs, design=rival))
    return presets


PRESETS = {"unet": _UNET, "msrcnn": _MSRCNN, "dafcn": _rivals("dafcn", "compact dafcn", 5)}
RIVAL_UNETS = _rivals("paper", "compact", 5)
