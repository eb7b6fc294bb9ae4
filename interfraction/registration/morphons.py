"""Diffeomorphic morphons (Janssens et al., Int. J. Biomed. Imaging 2011).

It matches local phase, which says where edges and lines lie whatever their contrast.
"""

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn import functional

from interfraction.imaging.deformation import Deformation
from interfraction.imaging.grid import Grid
from interfraction.imaging.resample import blur, resample, tensor
from interfraction.registration.preprocessing import PreprocessedCbct, PreprocessedImage

SCALES = ((12.0, 8), (8.5, 8), (6.0, 8), (4.2, 6), (3.0, 4))  # voxel in mm, and iterations
CENTRE, OCTAVES = np.pi / 3, 2.0  # of the filters' pass band, in radians a voxel
UPDATE_SIGMA, FIELD_SIGMA = 2.0, 0.8  # in voxels of the scale
WINDOW_HU = (-250.0, 400.0)
_GOLDEN = (1 + 5**0.5) / 2
# Through the corners of half an icosahedron.
DIRECTIONS = np.array([np.roll((0, sign, _GOLDEN), k) for k in range(3) for sign in (1, -1)]) / np.hypot(1, _GOLDEN)


def morphons(cbct: PreprocessedCbct, ct: PreprocessedImage, start: Deformation) -> Deformation:
    """Return the deformation that matches the local phase of the two images, found coarse to fine from `start`."""
    deformation, device = start, cbct.hu.device
    directions = tensor(DIRECTIONS, device)
    for voxel_mm, iterations in SCALES:
        grid = cbct.grid.with_spacing(voxel_mm)
        to_mm, filters = tensor(grid.affine[:3, :3], device), _quadrature_filters(grid, device)
        seen = resample((cbct.depth_mm / (2 * voxel_mm) - 0.5).clamp(0, 1), cbct.grid, grid)
        source = ct.grid.with_spacing(voxel_mm / 2) if voxel_mm > 4 else ct.grid
        moving = blur(resample(ct.hu.clamp(*WINDOW_HU), ct.grid, source), source, 0.25 * voxel_mm)
        flow = Deformation(start.rigid, resample(deformation.field_mm, deformation.grid, grid), grid)
        # The plan stands in beyond the field of view, whose edge would otherwise be chased at every step.
        today = torch.where(cbct.depth_mm > 3, cbct.hu, flow.warp(ct.hu, ct.grid, cbct.grid)).clamp(*WINDOW_HU)
        fixed = _responses(resample(today, cbct.grid, grid), filters)
        for _ in range(iterations):
            product = fixed * _responses(flow.warp(moving, source, grid), filters).conj()
            phase = product.angle()
            certainty = product.abs().sqrt() * (phase / 2).cos().square() * seen
            # Least squares over the six directions and a neighbourhood, each weighted by its certainty.
            weights, pulls = blur(torch.stack([certainty, certainty * phase / CENTRE]), grid, UPDATE_SIGMA * voxel_mm)
            normal = torch.einsum("kzyx,ki,kj->zyxij", weights, directions, directions)
            normal += (0.03 * weights.mean() + 1e-6) * torch.eye(3, device=device)
            steps = torch.linalg.solve(normal, torch.einsum("kzyx,ki->zyxi", pulls, directions))
            steps *= seen[..., None] / steps.norm(dim=-1, keepdim=True).clamp(min=1)
            step = Deformation.of_velocity(torch.einsum("ij,zyxj->izyx", to_mm, steps), grid)
            composed = step.field_mm + step.warp(flow.field_mm, grid, grid)
            # Normalised convolution: where the images say little, the field follows its neighbours.
            support = weights.sum(0) + 0.01 * weights.mean()
            total = blur(torch.cat([composed * support, support[None]]), grid, FIELD_SIGMA * voxel_mm)
            flow = Deformation(start.rigid, total[:3] / total[3], grid)
        deformation = flow
    return Deformation(start.rigid, resample(deformation.field_mm, deformation.grid, start.grid), start.grid)


def _quadrature_filters(grid: Grid, device: torch.device) -> Tensor:
    """Return filters that are log-normal in radius and squared cosine about each direction, on one side only."""
    z, y, x = (2 * torch.pi * torch.fft.fftfreq(next_fast_len(n + 8), device=device) for n in grid.shape)
    waves = torch.stack(torch.broadcast_tensors(x, y[:, None], z[:, None, None]))
    radius = waves.square().sum(0).sqrt().clamp(min=1e-6)
    along = torch.einsum("ki,izyx->kzyx", tensor(DIRECTIONS, device), waves / radius).clamp(min=0)
    return along.square() * torch.exp(-4 / (OCTAVES**2 * np.log(2)) * (radius / CENTRE).log().square())


def _responses(image: Tensor, filters: Tensor) -> Tensor:
    spare = [padded - n for padded, n in zip(filters.shape[1:], image.shape, strict=True)]
    margins = [side for n in spare[::-1] for side in (4, n - 4)]
    spectrum = torch.fft.fftn(functional.pad(image[None], margins, mode="replicate")[0])
    depth, height, width = image.shape
    return torch.fft.ifftn(spectrum * filters, dim=(1, 2, 3))[:, 4 : 4 + depth, 4 : 4 + height, 4 : 4 + width]
