"""What a CT scanner and a linac's imager make of an anatomy."""

import numpy as np
import torch
from torch import Tensor

from interfraction.imaging.grid import AIR_HU, Array, Grid, Volume
from interfraction.imaging.resample import blur, lattice, resample, tensor
from interfraction.simulation.canvas import Anatomy, smooth_noise


def scan_ct(anatomy: Anatomy, random: np.random.Generator) -> Volume:
    return _stored(anatomy.hu + 8 * _noise(anatomy.grid, random, anatomy.hu.device), anatomy.grid)


def scan_cbct(anatomy: Anatomy, grid: Grid, scan_to_patient: Array, random: np.random.Generator) -> Volume:
    """Cupping, uneven shading, rings, blur and noise, within the cylinder that the grid encloses."""
    device = anatomy.hu.device
    density = blur(resample(anatomy.hu - AIR_HU, anatomy.grid, grid.moved(scan_to_patient), 0), grid, 0.7)
    coarse = grid.with_spacing(8.0)
    thickness = resample(blur(resample(density, grid, coarse), coarse, 45), coarse, grid) / 1000
    shading = 1.04 - random.uniform(0.1, 0.22) * thickness**2 + 0.02 * smooth_noise(grid, 70, 1, random, device)[0]
    x, y, _ = lattice((1, *grid.shape[1:]), tensor(grid.affine, device))
    radius_mm = torch.hypot(x - grid.centre_mm[0], y - grid.centre_mm[1])
    rings = tensor(random.normal(0, 0.005, int(radius_mm.max()) // 2 + 1), device)[(radius_mm / 2).long()]
    hu = density * (shading + rings) + 45 * thickness + (10 + 14 * thickness) * _noise(grid, random, device) + AIR_HU
    return _stored(torch.where(radius_mm <= (grid.size * grid.spacing_mm)[:2].min() / 2, hu, AIR_HU), grid)


def _noise(grid: Grid, random: np.random.Generator, device: torch.device) -> Tensor:
    return tensor(random.standard_normal(grid.shape, np.float32), device)


def _stored(hu: Tensor, grid: Grid) -> Volume:
    return Volume(hu.round().clamp(AIR_HU, 3000).short().cpu().numpy(), grid)
