"""A day's dose is mapped back to the planning CT, so that it can be accumulated."""

import numpy as np
import torch

from interfraction.imaging.deformation import Deformation
from interfraction.imaging.grid import Volume
from interfraction.imaging.resample import tensor

INVERSE_MM = 5.0


def received(dose: Volume, deformation: Deformation) -> Volume:
    """Return the dose that each planned tissue got where it lay that day, with the dose fixed by the match."""
    coarse, field_mm = dose.grid.with_spacing(INVERSE_MM), deformation.field_mm
    at_planned_place = deformation.pull_back(field_mm, deformation.grid, coarse)
    moved_mm = torch.einsum("ij,jzyx->izyx", tensor(-deformation.rigid[:3, :3], field_mm.device), at_planned_place)
    gy = Deformation(np.eye(4), moved_mm, coarse).warp(tensor(dose.array, field_mm.device), dose.grid, dose.grid)
    return Volume(gy.cpu().numpy(), dose.grid)
