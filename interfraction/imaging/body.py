"""These functions find the patient's outline, and the soft tissue and lungs within it."""

import numpy as np
import torch
from scipy import ndimage
from skimage.filters import threshold_otsu
from torch import Tensor

from interfraction.errors import InputError
from interfraction.imaging.grid import AIR_HU, Grid
from interfraction.imaging.resample import dilate, erode

TYPICAL_TISSUE_HU = -10.0  # the median of fat and muscle together
SMALLEST_LIMB_CC = 300.0  # a couch rail is smaller
LARGEST_GAS_CC = 400.0  # an emphysematous lung is nearly as light as air
_IN_PLANE = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))


def body_of(tissue: Tensor, grid: Grid) -> Tensor:
    """Return tissue with its gas filled in, less anything as thin as a couch top or a mask, or as small as a rail."""
    solid = dilate(erode(tissue, grid, (4, 4, 0)), grid, (6, 6, 0)) & tissue
    labels, count = ndimage.label(~solid.cpu().numpy(), _IN_PLANE)
    is_air = np.zeros(count + 1, bool)
    for face in (labels[:, [0, -1]], labels[:, :, [0, -1]]):
        is_air[face] = True
    is_air[0] = False
    pieces, _ = ndimage.label(~is_air[labels])
    sizes_cc = np.bincount(pieces[::2, ::2, ::2].ravel(), minlength=pieces.max() + 1) * 8 * grid.voxel_cc
    sizes_cc[0] = 0
    is_body = sizes_cc > min(SMALLEST_LIMB_CC, sizes_cc.max() / 2)
    return torch.as_tensor(is_body[pieces], device=tissue.device)


def tissue_hu(hu: Tensor) -> float:
    """Return the median HU of a scan's soft tissue, fat and muscle together."""
    few = hu[::2, ::3, ::3].clamp(max=300).cpu().numpy().ravel()
    tissue = few[few > threshold_otsu(few)]
    if not len(tissue) or not -700 < np.median(tissue) <= 300:
        raise InputError("The scan shows no patient; check the acquisition and its rescale values.")
    return float(np.median(tissue))


def normalised(hu: Tensor, reading_hu: float) -> Tensor:
    """Scale HU so that soft tissue, which read `reading_hu`, reads alike on every scanner."""
    return (hu - AIR_HU) * ((TYPICAL_TISSUE_HU - AIR_HU) / (reading_hu - AIR_HU)) + AIR_HU


def lungs_of(hu: Tensor, body: Tensor, grid: Grid) -> Tensor:
    """Return a mask over a CT's large low-density regions that are denser or larger than bowel gas."""
    labels, count = ndimage.label(erode(body & (hu < -450), grid, 4).cpu().numpy())
    inside = labels > 0
    sizes = np.bincount(labels[inside], minlength=count + 1)
    mean_hu = np.bincount(labels[inside], hu.cpu().numpy()[inside], count + 1) / np.maximum(sizes, 1)
    is_lung = (sizes * grid.voxel_cc > 40) & ((mean_hu > -920) | (sizes * grid.voxel_cc > LARGEST_GAS_CC))
    return dilate(torch.as_tensor(is_lung[labels], device=hu.device), grid, 12)
