"""A generated patient's dose is shaped like an arc plan's. It is drawn around the target, not calculated."""

import numpy as np
import torch
from scipy import ndimage, special

from interfraction.imaging.grid import Volume
from interfraction.imaging.resample import resample
from interfraction.simulation.canvas import Anatomy

GRID_MM, MARGIN_MM, PENUMBRA_MM, BATH_MM = 2.5, 5.0, 3.5, 32.0
SPARED = ("Stomach", "Duodenum", "Stomach_Duo", "Bowel_Small", "Bowel_Large")


def conformal_dose(anatomy: Anatomy, target: str, prescribed_gy: float, gut_limit_gy: float | None) -> Volume:
    """Draw a dose around the target. It stays under any gut limit in stomach and bowel, and rises steeply beside."""
    grid = anatomy.grid.with_spacing(GRID_MM)

    def mask(*names: str) -> np.ndarray:
        shares = torch.stack([anatomy.structures[name] for name in names if name in anatomy.structures]).amax(0)
        return resample(shares, anatomy.grid, grid, 0).cpu().numpy() > 0.5

    # Beside the coplanar beams' plane, the dose falls more steeply.
    near, far = (ndimage.distance_transform_edt(~mask(target), np.multiply(GRID_MM, (z, 1, 1))) for z in (1, 4))
    core = special.ndtr((MARGIN_MM + 1.3 * PENUMBRA_MM - near) / PENUMBRA_MM)
    gy = 1.02 * prescribed_gy * (core + (1 - core) * 0.7 * np.exp(-far / BATH_MM))
    if gut_limit_gy:
        from_gut_mm = ndimage.distance_transform_edt(~mask(*SPARED), GRID_MM)
        gy = np.minimum(gy, 0.88 * gut_limit_gy + 0.05 * prescribed_gy * np.maximum(from_gut_mm - 2 * GRID_MM, 0))
    body = mask("BODY")
    window = grid.overlap(grid.around_mask(body & (gy > 0.005 * prescribed_gy), GRID_MM))
    return Volume(Volume((gy * body).astype(np.float32), grid).on(window), window)
