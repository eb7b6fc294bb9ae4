"""What a patient's reviewed scans say that the plan's structures should have been.

A review is mapped back to the plan through its own deformation. What then differs from the planning contour is no
change of anatomy: it is how the reviewer draws, or what the registration misses day after day.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from interfraction.formats.dicom.files import naming
from interfraction.imaging.grid import Array, Grid, Volume
from interfraction.imaging.raster import occupancy_of
from interfraction.imaging.resample import blur, resample, tensor
from interfraction.imaging.structures import Structure
from interfraction.learning.cohort import ContouredScan
from interfraction.learning.fitting import Progress
from interfraction.pipeline.engines import Engine
from interfraction.pipeline.plan import PreparedPlan
from interfraction.pipeline.stages import align
from interfraction.registration.checks import judge
from interfraction.registration.preprocessing import PreprocessedCbct

MARGIN_MM, VOXEL_MM = 12.0, 1.5


@dataclass(frozen=True, eq=False)
class _Review:
    """A review's contours guide the registration as a network's would."""

    shares: Mapping[str, Volume]
    label = "review"
    is_vetted: ClassVar[bool] = False  # or the deformation would take up all that the reviewer does differently

    def probabilities(self, scan: Volume, cbct: PreprocessedCbct, rigid: Array, grid: Grid) -> dict[str, Tensor]:
        return {
            name: resample(tensor(item.array, cbct.hu.device), item.grid, grid, 0) for name, item in self.shares.items()
        }


def from_reviews(
    plan: PreparedPlan, reviewed: Sequence[ContouredScan], progress: Progress
) -> tuple[dict[str, dict[str, Any]], list[tuple[Volume, dict[str, Structure]]]]:
    """Return each reviewed structure's `occupancy` and `grid` in the plan, as the median of plan and reviews.

    Also returns each scan as the patient-specific network would be shown it, with its contours.
    """
    votes, scans = dict[str, list[Tensor]](), []
    grids = {matched.name: _grid_for(shape.grid) for matched, shape in plan.structures if matched.is_measured}
    planned = {
        matched.name: resample(shape.occupancy, shape.grid, grids[matched.name], 0)
        for matched, shape in plan.structures
        if matched.name in grids
    }
    for done, source in enumerate(reviewed):
        progress("Registering reviewed scans", done / len(reviewed))
        assert source.with_plan
        inputs, structures = source.with_plan(), source.load()[1]
        shares = {
            name: occupancy_of(item, inputs.cbct.volume.grid) for name, item in structures.items() if name in grids
        }
        with naming(Path(source.where)):
            aligned = align(plan, inputs.cbct, inputs.regs, inputs.same_patient, Engine(priors=(_Review(shares),)))
        scans.append((Volume(aligned.preprocessed.hu.short().cpu().numpy(), aligned.preprocessed.grid), structures))
        for name, share in shares.items() if not judge(aligned.quality) else ():
            grid = share.grid.around(share.grid.corners_mm, 30).with_spacing(VOXEL_MM)
            drawn = resample(tensor(share.array, plan.device), share.grid, grid, 0)
            seen = (aligned.preprocessed.field_of_view.depth_mm(grid, plan.device) > 5).float()
            drawn, seen = aligned.deformation.pull_back(torch.stack([drawn, seen]), grid, grids[name], 0)
            votes.setdefault(name, [planned[name]]).append(torch.lerp(planned[name], drawn, seen))
    return {
        name: {"occupancy": blur(_median(own), grids[name], 0.5), "grid": grids[name]} for name, own in votes.items()
    }, scans


def _grid_for(shape: Grid) -> Grid:
    coarse = shape.with_spacing(max(VOXEL_MM, shape.spacing_mm[0]))
    return coarse.around(coarse.corners_mm, MARGIN_MM)


def _median(votes: list[Tensor]) -> Tensor:
    """One day that registered badly is outvoted. A tie between the plan and the reviews is halved."""
    ordered = torch.stack(votes).sort(0).values
    return (ordered[len(votes) // 2] + ordered[(len(votes) - 1) // 2]) / 2
