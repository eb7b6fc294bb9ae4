"""One patient's anatomy from day to day."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from interfraction.imaging.deformation import Deformation
from interfraction.imaging.grid import AIR_HU, Grid
from interfraction.imaging.resample import blur, dilate, lattice, resample, tensor
from interfraction.simulation.abdomen import paint_abdomen
from interfraction.simulation.canvas import Anatomy, Canvas, smooth_noise
from interfraction.simulation.pelvis import paint_pelvis

PAINTERS = {"pelvis": paint_pelvis, "pancreas": paint_abdomen}
GAS_SHARE = {"Rectum": 0.15, "Stomach": 0.12, "Bowel_Large": 0.3, "Bowel_Small": 0.05}
FLOW_STEPS = 3  # the velocity is halved this many times, and the displacement composed with itself as often


def generate_patient(site: str, random: np.random.Generator, device: torch.device, pixel_mm: float = 1.6) -> Anatomy:
    """Anatomy without gas, which `with_gas` adds afresh for each scan."""
    grid = Grid.centred((96, round(300 / pixel_mm), round(410 / pixel_mm)), (pixel_mm, pixel_mm, 2.5))
    return PAINTERS[site](Canvas(grid, random, device))


def another_day(
    anatomy: Anatomy, fillings: Mapping[str, float], random: np.random.Generator, drift_mm: float = 1.5
) -> Anatomy:
    """Scale some organs' volumes by about the factors given, and let soft tissue drift. Bone stays where it is."""
    device, grid = anatomy.hu.device, anatomy.grid.with_spacing(5.0)
    velocity = drift_mm * smooth_noise(grid, 50, 3, random, device)
    for name, factor in fillings.items():
        velocity -= float(np.log(factor)) * _outflow(resample(anatomy.structures[name], anatomy.grid, grid), grid)
    bone = resample((anatomy.hu > 180).float(), anatomy.grid, grid) > 0.3
    velocity *= 1 - (1.5 * blur(dilate(bone, grid, 5).float(), grid, 5)).clamp(max=1)
    flow = Deformation(np.eye(4), velocity / 2**FLOW_STEPS, grid)
    for _ in range(FLOW_STEPS):
        flow = flow.plus(flow.warp(flow.field_mm, grid, grid))
    hu, *shares = flow.warp(torch.stack([anatomy.hu, *anatomy.structures.values()]), anatomy.grid, anatomy.grid)
    return Anatomy(hu, dict(zip(anatomy.structures, shares, strict=True)), anatomy.grid)


def with_gas(anatomy: Anatomy, random: np.random.Generator) -> Anatomy:
    """Pockets of gas within the walls of hollow organs, more of them towards the front."""
    grid, hu = anatomy.grid, anatomy.hu.clone()
    for name in sorted(GAS_SHARE.keys() & anatomy.structures.keys()):
        window = grid.overlap(grid.around_mask((anatomy.structures[name] > 0.5).cpu().numpy(), 6))
        part = grid.slices_of(window)
        lumen = ((blur(anatomy.structures[name][part], window, 2.5) - 0.8) * 10).clamp(0, 1)
        backward = lattice(window.shape, tensor(window.affine, hu.device))[1]
        pockets = smooth_noise(window, 14, 1, random, hu.device)[0] - backward / 40
        if (lumen > 0.5).any():
            level = pockets[lumen > 0.5].quantile(1 - GAS_SHARE[name] * random.uniform(0.2, 1.5))
            hu[part] += (AIR_HU - hu[part]) * lumen * ((pockets - level) * 5 + 0.5).clamp(0, 1)
    return Anatomy(hu, anatomy.structures, grid)


def _outflow(source: Tensor, grid: Grid) -> Tensor:
    """The velocity whose divergence is `source`: an organ swells, and the tissue around it only gives way."""
    size = [2 * n for n in grid.shape]
    z, y, x = (
        2 * torch.pi * torch.fft.fftfreq(n, float(step), device=source.device)
        for n, step in zip(size, grid.spacing_mm[::-1], strict=True)
    )
    waves = torch.stack(torch.broadcast_tensors(x, y[:, None], z[:, None, None]))
    spectrum = torch.fft.fftn(blur(source, grid, 3), size) * -1j * waves / waves.square().sum(0).clamp(min=1e-9)
    depth, height, width = grid.shape
    return torch.fft.ifftn(spectrum, dim=(1, 2, 3)).real[:, :depth, :height, :width]
