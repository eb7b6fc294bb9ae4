"""The numbers of the deformable registration. Sites differ only by the tissue properties in their protocols."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Parameters:
    """These serve every site. `python -m benchmarks.pairs --parts sensitivity` changes each in turn."""

    # The levels.
    coarsest_mm: float = 12.0
    finest_mm: float = 2.7
    levels: int = 5
    control_voxels: float = 2.0  # between control points
    blur_voxels: float = 0.4
    # The features.
    contrast_hu: float = 50.0  # weaker edges and textures fade, since they may be noise
    muscle_hu: float = 40.0  # the top of the soft-tissue window, above which contrast agent and bone do not show
    soft_weight: float = 0.35  # of soft tissue against edges
    match_soft_weight: float = 0.8  # the same, in the run that starts from the treatment match
    gas_hu: float = -300.0
    margin_mm: float = 5.0  # kept from the skin and from the rim of the field of view
    reach_mm: float = 25.0  # of local means, and of the evidence for a deformation
    # The tissue.
    bending: float = 0.4  # times the cube of a level's voxel size, so that coarse levels are stiffer
    sliding_strain: float = 0.35  # beyond which tissue yields
    least_jacobian: float = 0.5  # below which it stiffens, so that it does not fold
    bone_hu: float = 200.0
    bone_stiffness: float = 5.0
    bone_anchor: float = 0.3  # against the images, in the run that starts from the bone
    airless_weight: float = 1.0  # against the images, where an organ that holds no gas lies on some
    # The optimiser.
    steps_per_mm: float = 1.1  # of a level's voxels: coarse steps are cheap, and have far to go
    solver_steps: int = 4
    momentum: float = 0.65
    # The evidence.
    chance_agreement: float = 0.37  # what a level reaches by fitting artefacts; it counts in full from twice this
    least_mismatch: float = 0.03  # two blank regions that agree prove nothing
    error_scale: float = 0.5  # from the sources of uncertainty to the mean error of a point

    @property
    def voxels_mm(self) -> list[float]:
        """Return the voxel size of each level, from coarse to fine."""
        return np.geomspace(self.coarsest_mm, self.finest_mm, self.levels).tolist()
