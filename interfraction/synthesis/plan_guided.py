"""This synthetic CT is the deformed planning CT, with the day's gas, lungs, outline and couch from the CBCT."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from interfraction.imaging.body import body_of, lungs_of, normalised
from interfraction.imaging.deformation import Deformation
from interfraction.imaging.grid import AIR_HU, Grid, Volume, transform_points
from interfraction.imaging.resample import blur, dilate, resample, tensor
from interfraction.registration.preprocessing import PreprocessedCbct, PreprocessedImage
from interfraction.synthesis.lung_changes import LungChanges, find_lung_changes

BEYOND_SCAN_MM = 30.0  # planning CT added at both ends, for scatter in a dose calculation
RIM_MM = 4.0  # the CBCT is unreliable this close to the edge of its field
LARGEST_OUTLINE_CHANGE_MM = 20.0  # beyond what the registration has already followed
# Scatter lightens gas in a CBCT and darkens the tissue around it, so both ends are pulled in.
CBCT_GAS_HU, CBCT_TISSUE_HU = -700.0, -300.0
FAT_HU, MUSCLE_HU, BONE_HU = -110.0, 50.0, 200.0
HAZE_HU = -750.0  # scatter and streaks in the air around a patient stay below this


@dataclass(frozen=True, eq=False)
class DayChanges:
    """The day's changes are what the deformed planning CT lacks, on a coarse grid in the scan's frame."""

    planned_hu: Tensor
    today_hu: Tensor
    reliable: Tensor  # where the CBCT is used: inside its field of view, and outside the lungs
    outline_change: Tensor  # 1 where the body has been gained, -1 where it has been lost
    body: Tensor
    lungs: LungChanges | None
    grid: Grid


def find_changes(
    cbct: PreprocessedCbct, corrected_hu: Tensor, ct: PreprocessedImage, deformation: Deformation
) -> DayChanges:
    """Compare the shading-corrected CBCT with the deformed planning CT, and find the day's body outline."""
    grid = _reach(cbct, ct, deformation)
    stack = torch.stack([ct.hu - AIR_HU, ct.body.float()])
    planned_hu, planned_body = deformation.warp(stack, ct.grid, grid, 0)
    planned_hu, planned_body = planned_hu + AIR_HU, planned_body > 0.5
    seen = resample(cbct.depth_mm - RIM_MM, cbct.grid, grid) > 0
    today_hu = torch.where(seen, resample(corrected_hu, cbct.grid, grid, AIR_HU), planned_hu)

    coarse = grid.with_spacing(4.0)
    coarse_hu, coarse_body = resample(torch.stack([planned_hu, planned_body.float()]), grid, coarse)
    lungs = resample(lungs_of(coarse_hu, coarse_body > 0.5, coarse).float(), coarse, grid) > 0.5
    near = dilate(planned_body, grid, (LARGEST_OUTLINE_CHANGE_MM,) * 2 + (0,))
    reliable, is_tissue = seen & ~lungs, today_hu > (CBCT_TISSUE_HU + CBCT_GAS_HU) / 2
    body = body_of(torch.where(reliable, is_tissue & near, planned_body), grid)
    in_lungs = find_lung_changes(planned_hu, today_hu, lungs, seen & body, grid)
    outline_change = blur(body.float() - planned_body.float(), grid, 2)
    return DayChanges(planned_hu, today_hu, reliable, outline_change, body, in_lungs, grid)


def _replacement(changes: DayChanges, outside: Tensor) -> tuple[Tensor, Tensor]:
    """Return how much of each voxel is replaced, and by what HU."""
    planned_hu, today_hu, grid = changes.planned_hu, changes.today_hu, changes.grid
    gas = ((CBCT_TISSUE_HU - today_hu) / (CBCT_TISSUE_HU - CBCT_GAS_HU)).clamp(0, 1)
    # Only where the two disagree about gas, so that elsewhere every HU is the CT's own.
    differs = ((gas - (planned_hu / AIR_HU).clamp(0, 1)).abs() > 0.5) & changes.reliable
    share = (2 * blur(dilate(differs, grid, 2).float(), grid, 1.5)).clamp(max=1) * changes.reliable
    tissue_hu = torch.where(planned_hu > FAT_HU, planned_hu, today_hu.clamp(FAT_HU, MUSCLE_HU))
    hu = torch.lerp(tissue_hu, torch.full_like(gas, AIR_HU), torch.where(outside, 1, gas))
    if lungs := changes.lungs:
        changed = dilate(lungs.denser | lungs.lighter, grid, 2) & (planned_hu < BONE_HU) & ~outside
        share, hu = share.masked_fill(changed, 1), torch.where(changed, lungs.today_hu.clamp(max=MUSCLE_HU), hu)
    return torch.where(outside, 1, share), hu


def synthesise(
    cbct: Volume,
    preprocessed: PreprocessedCbct,
    ct: Volume,
    planned_body: Grid,
    deformation: Deformation,
    changes: DayChanges,
) -> Volume:
    """Return the synthetic CT on the scan's own lattice, widened where the patient exceeds it."""
    scan = cbct.grid
    if np.abs(scan.affine[:3, :3] - np.diag(scan.spacing_mm)).max() > 1e-4:
        scan = Grid.axial((1, 1, 1), scan.centre_mm, scan.spacing_mm, scan.frame_uid).around(scan.corners_mm)
    patient = scan.around(changes.grid.around_mask(changes.body.cpu().numpy(), (6, 6, 0)).corners_mm)
    start = scan.offset_of(patient)
    stop = start + patient.size
    grid = scan.window((*np.minimum(start[:2], 0), start[2]), (*np.maximum(stop, scan.size)[:2], stop[2]))
    hu = np.full(grid.shape, AIR_HU, np.int16)
    source = ct.grid.overlap(ct.grid.around(planned_body.corners_mm, 4))
    planned = tensor(ct.array[ct.grid.slices_of(source)], changes.body.device).sub_(AIR_HU)
    outside = ~dilate(changes.body, changes.grid, 2)
    share, replacement_hu = _replacement(changes, outside)
    # Weighted by the share before interpolation, so that a replacement does not leak beyond its region.
    patch = torch.stack([1 - share, share * (replacement_hu - AIR_HU)])
    for _, slab in patient.slabs():
        kept, added = resample(patch, changes.grid, slab)
        density = added.addcmul_(deformation.warp(planned, source, slab, 0), kept)
        hu[grid.slices_of(slab)] = density.add_(AIR_HU).round_().clamp_(max=32767).short().cpu().numpy()
    if scan is cbct.grid:
        _add_surroundings(Volume(hu, grid), cbct, preprocessed, outside.float(), changes.grid)
    return Volume(hu, grid)


def _add_surroundings(
    synthetic: Volume, cbct: Volume, preprocessed: PreprocessedCbct, outside: Tensor, grid: Grid
) -> None:
    """The couch, a mask and a bolus come from the CBCT: a CT scanner has another couch than the linac."""
    device, coarse = outside.device, cbct.grid.with_spacing(grid.spacing_mm)
    share = resample(outside, grid, coarse, 1) * (preprocessed.field_of_view.depth_mm(coarse, device) > RIM_MM)
    for _, slab in cbct.grid.overlap(synthetic.grid).slabs():
        hu = normalised(tensor(cbct.array[cbct.grid.slices_of(slab)], device), preprocessed.tissue_hu)
        density = torch.threshold_(hu.sub_(AIR_HU), HAZE_HU - AIR_HU, 0).mul_(resample(share, coarse, slab))
        synthetic.array[synthetic.grid.slices_of(slab)] += density.clamp_(max=4000).short().cpu().numpy()


def _reach(cbct: PreprocessedCbct, ct: PreprocessedImage, deformation: Deformation) -> Grid:
    """Return the preprocessed CBCT's lattice over the planned body, from just below the imaged slices to just above."""
    planned = cbct.grid.around(transform_points(np.linalg.inv(deformation.rigid), ct.grid.corners_mm))
    both = cbct.grid.around(np.concatenate([planned.corners_mm, cbct.grid.corners_mm]))
    field = cbct.field_of_view
    ends = field.grid.to_mm([(*field.grid.size[:2] / 2, k) for k in np.flatnonzero(field.radii_mm)[[0, -1]]])
    low, high = both.to_index(ends)[:, 2] + np.array([-1, 1]) * BEYOND_SCAN_MM / both.spacing_mm[2]
    # Not into the planning CT's last few slices, which a tilted match cuts at a slant.
    planned_ends = ct.grid.to_mm([(*ct.grid.size[:2] / 2, k) for k in (0, ct.grid.shape[0] - 1)])
    first, last = np.sort(both.to_index(transform_points(np.linalg.inv(deformation.rigid), planned_ends))[:, 2])
    imaged = both.to_index(ends)[:, 2]
    low, high = min(max(low, first + 4), imaged[0]), max(min(high, last - 4), imaged[1])
    return both.overlap(both.window((0, 0, round(low)), (*both.size[:2], round(high) + 1)))
