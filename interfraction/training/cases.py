"""Training cases are cached on disk, so that a cohort need not fit in memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from interfraction.errors import InputError
from interfraction.imaging.body import tissue_hu
from interfraction.imaging.grid import AIR_HU, Array, Grid, Volume
from interfraction.imaging.raster import occupancy_of
from interfraction.imaging.resample import resample, shrunk, tensor
from interfraction.imaging.structures import Structure
from interfraction.training.bundles import load_tensors, save_tensors


@dataclass(frozen=True, eq=False)
class Case:
    """A case is a contoured scan at a network's resolution."""

    hu: Tensor  # int16
    grid: Grid  # axial
    shares: Tensor  # uint8 (organ, z, y, x): how much of each voxel an organ fills, in 255ths
    window: Grid  # the part of the grid that `shares` covers
    organs: tuple[str, ...]  # those contoured; any other is unknown here, not absent
    centres_mm: Array
    tissue_hu: float

    @classmethod
    def of(cls, scan: Volume, structures: Mapping[str, Structure], spacing_mm: ArrayLike, device: torch.device) -> Self:
        """Resample a scan and rasterise its structures at a network's spacing."""
        hu, grid = axial_copy(scan, spacing_mm, device)
        filled = {name: occupancy_of(structure, scan.grid) for name, structure in structures.items()}
        window = grid.overlap(grid.around(np.concatenate([item.grid.corners_mm for item in filled.values()])))
        if window.is_empty:
            raise InputError("The contours lie outside their scan.")
        shares = {name: resample(tensor(item.array, device), item.grid, window, 0) for name, item in filled.items()}
        return cls.of_tensors(hu, grid, shares, window)

    @classmethod
    def of_tensors(cls, hu: Tensor, grid: Grid, shares: Mapping[str, Tensor], window: Grid) -> Self:
        """Make a case from HU and partial-voxel masks, leaving out any organ that covers no voxel."""
        seen = {name: share for name, share in shares.items() if (share > 0.25).any()}
        if not seen:
            raise InputError("No contour covers a voxel of its scan.")
        indices = ((share > 0.25).nonzero().float().mean(0).flip(0) for share in seen.values())
        centres = [window.to_mm(index.cpu().numpy()) for index in indices]
        stack = torch.stack([share.clamp(0, 1).mul(255).round().byte() for share in seen.values()])
        return cls(hu.round().short(), grid, stack, window, tuple(seen), np.array(centres), tissue_hu(hu))

    def save(self, path: Path) -> None:
        """Write the case as a safetensors file."""
        about = {"organs": self.organs, "centres_mm": self.centres_mm.tolist(), "tissue_hu": self.tissue_hu}
        about |= {"grid": self.grid.affine.tolist(), "window": self.window.affine.tolist()}
        save_tensors({"hu": self.hu, "shares": self.shares}, path, "about", about)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read what `save` wrote. The voxels are memory-mapped, and read only where they are used."""
        tensors, about = load_tensors(path, "about")
        hu, shares = tensors["hu"], tensors["shares"]
        grid = Grid((hu.shape[0], hu.shape[1], hu.shape[2]), np.array(about["grid"]))
        window = Grid((shares.shape[1], shares.shape[2], shares.shape[3]), np.array(about["window"]))
        return cls(hu, grid, shares, window, tuple(about["organs"]), np.array(about["centres_mm"]), about["tissue_hu"])


def axial_copy(scan: Volume, spacing_mm: ArrayLike, device: torch.device) -> tuple[Tensor, Grid]:
    """Resample a scan along the patient's own axes, whatever the gantry's tilt."""
    hu, grid = shrunk(scan, spacing_mm, device)
    if np.abs(grid.affine[:3, :3] - np.diag(grid.spacing_mm)).max() < 1e-4:
        return hu, grid
    axial = Grid.axial((1, 1, 1), grid.centre_mm, spacing_mm, grid.frame_uid).around(grid.corners_mm)
    return resample(hu, grid, axial, AIR_HU), axial
