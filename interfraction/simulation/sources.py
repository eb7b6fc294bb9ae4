"""Anatomy can come from a real person: from a contoured CT, or from a label map with no image."""

import re
from collections.abc import Mapping

import numpy as np
import torch
from scipy import ndimage
from skimage.morphology import convex_hull_image
from torch import Tensor

from interfraction.errors import InputError
from interfraction.imaging.body import body_of
from interfraction.imaging.grid import AIR_HU, Array, Grid, Volume
from interfraction.imaging.resample import blur, resample, tensor
from interfraction.simulation.canvas import CORTEX_HU, FAT_HU, GUT, MARROW_HU, MUSCLE_HU, Anatomy, smooth_noise

# The first pattern that a label's name matches gives its HU. Any other label is as bright as muscle.
_TISSUES = (
    (r"vertebra|sacrum|rib|hip|femur|humerus|scapula|clavic|sternum|skull|bone", MARROW_HU),
    (r"lung|trachea", -820),
    (r"bladder|cyst", 10),
    (r"stomach|bowel|colon|duoden|rectum", 22),
    (r"liver", 58),
    (r"kidney|cord|prostate", 36),
)
RECTUM_LENGTH_MM = 100.0


def from_ct(ct: Volume, masks: Mapping[str, Volume], grid: Grid, device: torch.device) -> Anatomy:
    """Return the anatomy of a real CT. `masks` are the shares of their own voxels that structures fill."""
    hu = resample(tensor(ct.array, device), ct.grid, grid, AIR_HU)
    shares = {name: _share(mask, grid, device) for name, mask in masks.items()}
    return Anatomy(hu, {"BODY": body_of(hu > -450, grid).float()} | shares, grid)


def from_labels(
    labels: Volume,
    names: Mapping[int, str],
    masks: Mapping[str, Volume],
    grid: Grid,
    random: np.random.Generator,
    device: torch.device,
) -> Anatomy:
    """Give each label its tissue's HU, and all of them a wall of muscle and fat, since a label map has no outline."""
    hu_of = np.full(int(labels.array.max()) + 1, FAT_HU, np.float32)
    is_gut = np.zeros(len(hu_of), bool)
    for value, name in names.items():
        if 0 < value < len(hu_of):
            hu_of[value] = next((hu for pattern, hu in _TISSUES if re.search(pattern, name, re.IGNORECASE)), MUSCLE_HU)
            is_gut[value] = bool(re.search("bowel|colon", name, re.IGNORECASE))
    painted = hu_of[labels.array]
    arrays = painted - FAT_HU, painted == MARROW_HU, is_gut[labels.array]
    hu, bone, gut = (_share(Volume(array, labels.grid), grid, device) for array in arrays)
    hu += FAT_HU + (CORTEX_HU - MARROW_HU) * (3 * bone * (1 - blur(bone, grid, 2))).clamp(max=1)
    labelled = (_share(Volume(labels.array > 0, labels.grid), grid, device) > 0.5).cpu().numpy()
    beyond_mm = blur(tensor(np.stack([_beyond_hull_mm(plane, grid) for plane in labelled]), device), grid, (3, 3, 8))
    body = (random.uniform(20, 38) - beyond_mm).clamp(0, 1)
    hu += (MUSCLE_HU - hu) * (4 - (beyond_mm - 8).abs()).clamp(0, 1) * (bone < 0.1)
    hu += 9 * smooth_noise(grid, 7, 1, random, device)[0]
    shares = {name: _share(mask, grid, device) for name, mask in masks.items()}
    loose_gut = (gut - sum(shares.values())).clamp(min=0)
    return Anatomy(AIR_HU + (hu - AIR_HU) * body, {"BODY": body, GUT: loose_gut} | shares, grid)


def rectum_within(colon: Volume, bladder: Volume) -> Volume:
    """Return the colon's lowest stretch behind the bladder, for label maps that draw colon and rectum as one."""
    rows = np.flatnonzero(bladder.array.any(axis=(0, 2)))
    behind = colon.array & (np.arange(colon.grid.shape[1]) > rows.mean())[:, None]
    if not behind.any():
        raise InputError("The label map has no rectum, and no colon behind the bladder.")
    lowest = int(behind.any(axis=(1, 2)).argmax())
    behind[lowest + round(RECTUM_LENGTH_MM / colon.grid.spacing_mm[2]) :] = False
    pieces, _ = ndimage.label(behind)
    return Volume(pieces == pieces[lowest].max(), colon.grid)


def _share(mask: Volume, grid: Grid, device: torch.device) -> Tensor:
    return resample(tensor(mask.array, device), mask.grid, grid, 0)


def _beyond_hull_mm(plane: Array, grid: Grid) -> Array:
    if plane.sum() < 20:
        return np.full(plane.shape, 60.0)
    return np.minimum(ndimage.distance_transform_edt(~convex_hull_image(plane), grid.spacing_mm[1::-1]), 60)
