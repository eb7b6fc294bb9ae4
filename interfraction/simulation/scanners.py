"""An anatomy is imaged as a CT scanner or a linac's imager would image it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from interfraction.imaging.grid import AIR_HU, Array, Grid, Volume
from interfraction.imaging.resample import blur, lattice, resample, tensor
from interfraction.simulation.canvas import Anatomy
from interfraction.simulation.projector import projector

WATER_PER_MM = 0.019
PROJECTED_MM = 3.0  # the pixel and slice pitch at which artefacts are worked out
SIDE, VIEWS = 168, 150
SOURCE_MM = 1000.0  # from the axis, which sets how the field narrows at its ends


@dataclass(frozen=True)
class Imager:
    """An imager is described by what is left of each artefact after its own corrections."""

    scatter: float = 0.0  # as a share of the open beam, behind a pelvis
    hardening: float = 0.0
    photons: float = float("inf")  # in the open beam, for each 3 mm cell and view
    rings: float = 0.0  # the spread of the cells' gains
    gas_motion_mm: float = 0.0
    blur_mm: float = 0.0
    gain: float = 1.0
    offset_hu: float = 0.0  # of tissue

    @classmethod
    def draw(cls, random: np.random.Generator, strong_scatter: bool | None = None) -> Self:
        """Draw an imager with a scatter correction and calibrated HU, or, a third of the time, with neither."""
        strong, vary = random.random() < 1 / 3 if strong_scatter is None else strong_scatter, random.uniform
        return cls(
            scatter=vary(0.002, 0.006) if strong else vary(0.0002, 0.0016),
            hardening=vary(0.002, 0.008),
            photons=float(np.exp(vary(np.log(8e4), np.log(6e5)))),
            rings=vary(0.0003, 0.002),
            gas_motion_mm=vary(0, 8),
            blur_mm=vary(0.5, 1.1),
            gain=vary(0.85, 1.0) if strong else vary(1.02, 1.09),
            offset_hu=vary(-60, 20) if strong else 0.0,
        )


def scan_ct(anatomy: Anatomy, random: np.random.Generator) -> Volume:
    """Return a planning CT of an anatomy, which differs from it only by noise."""
    noise = _noise(anatomy.hu, random)
    return _stored(anatomy.hu + random.uniform(6, 14) * noise, anatomy.grid)


def scan_cbct(
    anatomy: Anatomy, grid: Grid, scan_to_patient: Array, random: np.random.Generator, imager: Imager | None = None
) -> Volume:
    """Return a pseudo-CBCT within the cylinder that an axial grid encloses.

    Reconstruction is linear, so only the error in the projections is reconstructed, on a coarse grid, and is added to
    the sharp image. Rays are parallel: the cone shows in the field's narrowed ends and in the scatter, not in streaks.
    """
    imager, device = imager or Imager.draw(random), anatomy.hu.device
    depth = max(round(grid.shape[0] * grid.spacing_mm[2] / PROJECTED_MM), 2)
    coarse = Grid.centred((depth, SIDE, SIDE), PROJECTED_MM)
    coarse = Grid.axial(coarse.shape, coarse.affine[:3, 3] + grid.centre_mm, PROJECTED_MM)
    water, smooth = (anatomy.hu - AIR_HU).clamp(min=0) / 1000, anatomy.grid.with_spacing(PROJECTED_MM)
    density = resample(resample(water, anatomy.grid, smooth), smooth, coarse.moved(scan_to_patient), 0)
    radius_mm = float((grid.size * grid.spacing_mm)[:2].min() / 2)
    error = resample(_artefacts(density, coarse, radius_mm, imager, random), coarse, grid)
    image = blur(resample(water, anatomy.grid, grid.moved(scan_to_patient), 0), grid, imager.blur_mm)
    # Noise finer than the coarse grid holds.
    grain = 7 / np.sqrt(imager.photons) * max(1 - grid.spacing_mm[0] / PROJECTED_MM, 0) * _noise(image, random)
    tissue = image.clamp(max=0.9) / 0.9
    hu = 1000 * imager.gain * (image + error + grain * (0.3 + 0.7 * tissue)) + imager.offset_hu * tissue + AIR_HU
    return _stored(torch.where(inside_field_of_view(grid, device), hu, AIR_HU), grid)


def inside_field_of_view(grid: Grid, device: torch.device) -> Tensor:
    """Return the mask of a cylinder that narrows to a cone at both ends."""
    centred = grid.affine - np.outer([*grid.centre_mm, 0], (0, 0, 0, 1))
    x, y, _ = lattice((1, *grid.shape[1:]), tensor(centred, device))
    z = lattice((grid.shape[0], 1, 1), tensor(centred, device))[2]
    width_mm, length_mm = float((grid.size * grid.spacing_mm)[:2].min()), float(grid.shape[0] * grid.spacing_mm[2])
    return torch.hypot(x, y) <= (SOURCE_MM * (1.07 - 2 * z.abs() / length_mm)).clamp(max=width_mm / 2)


def _artefacts(density: Tensor, grid: Grid, radius_mm: float, imager: Imager, random: np.random.Generator) -> Tensor:
    """Return the reconstruction's error, in units of water's density."""
    device, rays = density.device, projector(SIDE, VIEWS, density.device)
    layers = [density, (density - 1.1).clamp(min=0), _gas_moved(density, grid, imager, random)]
    true, bone, moved = rays.project(torch.cat(layers)).mul_(WATER_PER_MM * PROJECTED_MM).chunk(3)
    phase = torch.arange(VIEWS, device=device)[:, None] / VIEWS
    seen = true + moved * torch.sigmoid((phase - random.uniform(0.2, 0.8)) * 30)
    seen = seen - imager.hardening * (seen.square() + 12 * bone.square())
    primary = torch.exp(-seen)
    # Scatter comes from wherever the beam meets the patient, and spreads widely across the detector.
    scattered = blur(1 - primary, Grid.axial((len(primary), VIEWS, SIDE), 0, PROJECTED_MM), (70, 0, 70))
    signal = primary + imager.scatter * scattered
    signal = signal + (signal / imager.photons).sqrt() * _noise(signal, random)
    gains = tensor(random.normal(0, imager.rings, (len(signal), 1, SIDE // 2)), device)
    measured = -signal.clamp(min=2e-4).log() + torch.cat([gains.flip(-1), gains], -1)
    return rays.reconstruct(_truncated(measured, radius_mm) - true) / (WATER_PER_MM * PROJECTED_MM)


def _gas_moved(density: Tensor, grid: Grid, imager: Imager, random: np.random.Generator) -> Tensor:
    """Return the change in density when the gas within the patient shifts during the scan."""
    gas = (1 - density / 0.7).clamp(min=0) * (blur(density, grid, 15) > 0.7)
    shift = np.eye(4)
    shift[:3, 3] = random.normal(0, imager.gas_motion_mm / np.sqrt(3), 3)
    return gas - resample(gas, grid, grid.moved(shift), 0)


def _truncated(sinogram: Tensor, radius_mm: float) -> Tensor:
    """Beyond the detector's edge the imager can only guess that the patient tapers off."""
    edge = max(round(SIDE / 2 - radius_mm / PROJECTED_MM), 0)
    cells = torch.arange(SIDE, device=sinogram.device)
    nearest = cells.clamp(edge, SIDE - 1 - edge)
    beyond_mm = (cells - nearest).abs() * PROJECTED_MM
    return sinogram[..., nearest] * (1 - (beyond_mm / 45).square()).clamp(min=0)


def _noise(like: Tensor, random: np.random.Generator) -> Tensor:
    return tensor(random.standard_normal(tuple(like.shape), np.float32), like.device)


def _stored(hu: Tensor, grid: Grid) -> Volume:
    return Volume(hu.round().clamp(AIR_HU, 3000).short().cpu().numpy(), grid)
