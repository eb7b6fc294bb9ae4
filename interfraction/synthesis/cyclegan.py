"""A trained cycleGAN makes a synthetic CT from a scan of any size."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from interfraction.errors import InputError
from interfraction.imaging.body import tissue_hu
from interfraction.imaging.field_of_view import FieldOfView
from interfraction.imaging.grid import AIR_HU, Volume
from interfraction.imaging.resample import resample, shrunk, tensor
from interfraction.synthesis.presets import GeneratorDesign
from interfraction.training.bundles import Bundle, opening
from interfraction.training.precision import mixed_precision

KIND = "cyclegan"
OVERLAP = 32  # of neighbouring tiles, in voxels


@dataclass(frozen=True, eq=False)
class Synthesiser:
    """A synthesiser is the loaded CBCT-to-CT generator of a cycleGAN."""

    label: str
    site: str
    design: GeneratorDesign
    generator: nn.Module
    device: torch.device
    simulated: bool = False  # it has seen no real patient

    @classmethod
    def of(cls, bundle: Bundle, device: torch.device) -> Self:
        """Load a bundle, and refuse one that is not a cycleGAN."""
        if (kind := bundle.manifest.get("kind")) != KIND:
            raise InputError(f"The bundle {bundle.path} holds a {kind}, which makes no synthetic CT.")
        with opening(bundle.path):
            manifest, weights = bundle.manifest, bundle.weights["to_ct"]
            design = GeneratorDesign.from_manifest(manifest["networks"]["to_ct"])
            generator = design.build()
            generator.load_state_dict(weights)
            if not all(value.isfinite().all() for value in weights.values()):
                raise ValueError("the weights are not numbers")
            simulated = bool(manifest["data"]["simulated"])
            return cls(bundle.label, str(manifest["site"]), design, generator.to(device), device, simulated)

    @torch.no_grad()
    def synthesise(self, cbct: Volume, field: FieldOfView) -> Volume:
        """Return the synthetic CT on the scan's own grid, with air beyond its field of view."""
        coarse, grid = shrunk(cbct, self.design.spacing_mm, self.device)
        soft_hu = tissue_hu(coarse)
        maps = self.maps(self.design.normalised(coarse, soft_hu) / 1000)
        stride = self.generator.stride
        positions = grid.window((0, 0, 0), np.array(maps.shape[:0:-1]) * stride).with_spacing(grid.spacing_mm * stride)
        hu = np.empty(cbct.grid.shape, np.int16)
        for part, slab in cbct.grid.slabs():
            gain, offset = resample(maps, positions, slab)
            normalised = self.design.normalised(tensor(cbct.array[part], self.device), soft_hu)
            made = offset.mul_(1000).addcmul_(gain, normalised)
            made.masked_fill_(field.depth_mm(slab, self.device) < 0, AIR_HU)
            hu[part] = made.round_().clamp_(AIR_HU, 32767).short().cpu().numpy()
        return Volume(hu, cbct.grid)

    def maps(self, image: Tensor) -> Tensor:
        """Return the gain and offset (2, z, y, x), from overlapping tiles that fade into each other."""
        stride, multiple = int(self.generator.stride), int(self.generator.multiple)  # type: ignore[arg-type]
        spare = [-n % multiple for n in image.shape]
        image = nn.functional.pad(image, (0, spare[2], 0, spare[1], 0, spare[0]), value=AIR_HU / 1000)
        sums = image.new_zeros(3, *(n // stride for n in image.shape))
        tiling = (_spans(n, most, multiple) for n, most in zip(image.shape, self.design.tile, strict=True))
        for spans in product(*tiling):
            with mixed_precision(self.device):
                found = self.generator(image[None, None, *spans])[0]
            z, y, x = (_fading(n, OVERLAP // stride, self.device) for n in found.shape[1:])
            weight = z[:, None, None] * y[:, None] * x
            part = (slice(span.start // stride, span.stop // stride) for span in spans)
            sums[:, *part] += torch.cat([found * weight, weight[None]])
        return sums[:2] / sums[2]


def _spans(length: int, most: int, multiple: int) -> list[slice]:
    if length <= most:
        return [slice(0, length)]
    count = -(-(length - OVERLAP) // (most - OVERLAP))
    starts = np.rint(np.linspace(0, length - most, count) / multiple).astype(int) * multiple
    return [slice(start, start + most) for start in starts.tolist()]


def _fading(length: int, reach: int, device: torch.device) -> Tensor:
    """Return weights that fall to nearly nothing at a tile's faces, where its result is worst."""
    depth = torch.arange(length, device=device) + 0.5
    return torch.sin((torch.minimum(depth, length - depth) / reach).clamp(max=1) * torch.pi / 2) ** 4
