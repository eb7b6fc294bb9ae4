"""Cases are cut into augmented patches. The random choices are drawn apart from applying them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from interfraction.imaging.grid import AIR_HU, Array, Grid
from interfraction.imaging.resample import blur, lattice, resample, sample, tensor, to_unit_cube
from interfraction.simulation.canvas import smooth_noise
from interfraction.training.cases import Case


@dataclass(frozen=True)
class Augmentation:
    """An augmentation gives the largest random change of each kind."""

    turn_degrees: float
    shift_voxels: float
    shear: float
    stretch: float = 0.0  # of a length's logarithm
    bend_mm: float = 0.0
    mirror: bool = False
    shading_hu: float = 0.0
    contrast: float = 0.0  # of its logarithm
    noise_hu: float = 0.0
    tint_hu: float = 0.0  # of each organ by itself
    lean: bool = True  # whether fat may go missing

    def pose(self, patch: Grid, centre_mm: Array, random: np.random.Generator) -> Array:
        """Draw a matrix from a patch that is centred on the origin into its case."""
        turn = Rotation.from_euler("xyz", random.uniform(-1, 1, 3) * self.turn_degrees, degrees=True).as_matrix()
        shear = np.eye(3) + random.uniform(-1, 1, (3, 3)) * self.shear * (1 - np.eye(3))
        stretch = np.exp(self.stretch * (random.uniform(-0.5, 0.5) + random.uniform(-0.5, 0.5, 3)))
        stretch[0] *= -1 if self.mirror and random.random() < 0.5 else 1
        pose = np.eye(4)
        pose[:3, :3] = turn @ shear * stretch
        pose[:3, 3] = centre_mm + random.uniform(-1, 1, 3) * self.shift_voxels * patch.spacing_mm
        return pose


@dataclass(frozen=True, eq=False)
class Patch:
    """A patch is one training sample: HU, and the share of each voxel that each organ fills."""

    hu: Tensor
    shares: Tensor  # (organ, z, y, x), for all of a network's organs
    known: Tensor  # which of them the case has contours for


def cut_patch(
    case: Case,
    organs: Sequence[str],
    patch: Grid,
    centre_mm: Array,
    changes: Augmentation,
    random: np.random.Generator,
    device: torch.device,
) -> Patch:
    """Sample a case around a point, randomly turned, shifted, stretched, bent and mirrored."""
    pose = changes.pose(patch, centre_mm, random)
    bend = None
    if changes.bend_mm:
        bend = sum(
            size * random.uniform() * changes.bend_mm * smooth_noise(patch, scale_mm, 3, random, device)
            for scale_mm, size in ((70, 1), (30, 0.4))
        )
    points_mm = lattice(patch.shape, tensor(pose @ patch.affine, device), bend)  # type: ignore[arg-type]
    reach = patch.moved(pose).corners_mm, 3 * changes.bend_mm + 2 * patch.spacing_mm

    def read(values: Tensor, grid: Grid, outside: float) -> Tensor:
        window = grid.overlap(grid.around(*reach))
        if window.is_empty:
            return torch.full((*values.shape[:-3], *patch.shape), outside, device=device)
        part = values[(..., *grid.slices_of(window))]  # type: ignore[index]
        part = part.to(device).float()
        if (patch.spacing_mm > 1.3 * grid.spacing_mm).any():
            part, window = resample(part, window, coarse := window.with_spacing(patch.spacing_mm)), coarse
        to_unit = tensor(to_unit_cube(window), device)
        coordinates = points_mm * to_unit.diagonal()[:3, None, None, None] + to_unit[:3, 3, None, None, None]
        return sample(part, coordinates, outside)

    names = [other_side(name) if np.linalg.det(pose) < 0 else name for name in case.organs]
    shares = torch.zeros(len(organs), *patch.shape, device=device)
    for name, share in zip(names, read(case.shares, case.window, 0.0), strict=True):
        if name in organs:
            shares[organs.index(name)] = share / 255
    known = torch.tensor([name in names for name in organs], device=device)
    return Patch(read(case.hu, case.grid, float(AIR_HU)), shares, known)


def augment_intensity(
    hu: Tensor, shares: Tensor, grid: Grid, changes: Augmentation, random: np.random.Generator
) -> Tensor:
    """Vary the shading, contrast, sharpness and noise of normalised HU at random."""
    if not (changes.shading_hu or changes.contrast or changes.noise_hu):
        return hu
    tissue = (1 + hu / 900).clamp(0, 1)
    tints = tensor(random.normal(0, changes.tint_hu, len(shares)), hu.device)
    hu = hu + tissue * torch.einsum("k,kzyx->zyx", tints, shares)
    slow, blobs = smooth_noise(grid, 90, 1, random, hu.device)[0], smooth_noise(grid, 35, 1, random, hu.device)[0]
    # In a lean patient the fat that parts one organ from the next is missing.
    lean = (blobs - random.uniform(0, 2)).clamp(0, 0.5) * (2 * changes.lean) * (hu > -200)
    hu = torch.lerp(hu, hu.clamp(min=random.uniform(-10, 50)), lean)
    shading = random.normal(0, 0.7) + random.uniform() * slow
    contrast = np.exp(random.uniform(-1, 1) * changes.contrast) - 1
    hu = hu + tissue * (changes.shading_hu * shading + contrast * hu.clamp(-200, 600))
    if random.random() < 0.25:
        hu = blur(hu, grid, random.uniform(0.3, 0.6) * grid.spacing_mm)
    noise = tensor(random.standard_normal(grid.shape, np.float32), hu.device)
    return hu + tissue * noise * (changes.noise_hu * random.uniform() ** 2)


def other_side(name: str) -> str:
    """Return an organ's name in a mirrored patient, in whom `_L` and `_R` change places."""
    return name[:-1] + {"L": "R", "R": "L"}[name[-1]] if name.endswith(("_L", "_R")) else name
