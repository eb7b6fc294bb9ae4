"""Whether an approved earlier CBCT, registered to today's as a second atlas, gives better contours than the plan."""

import numpy as np
import torch

from interfraction.imaging.deformation import Deformation
from interfraction.imaging.resample import blur, erode, resample, tensor
from interfraction.registration.deformable import Registration
from interfraction.registration.planned import PlanningImages, Tissue
from interfraction.registration.preprocessing import PreprocessedImage
from interfraction.registration.shading import without_shading


def second_atlas(before, today):
    """Yield each organ's Dice from the plan, from the earlier scan, and from the mean of the two."""
    earlier, aligned = before.align(), today.align()
    cbct, ct, device = earlier.preprocessed, earlier.plan.preprocessed, today.device
    # Beyond its field of view, the earlier scan is completed by its deformed plan.
    seen = erode(cbct.depth_mm > 0, cbct.grid, 5)
    hu, body = earlier.deformation.warp(torch.stack([ct.hu, ct.body.float()]), ct.grid, cbct.grid)
    hu = torch.where(seen, without_shading(cbct, ct, earlier.deformation), hu)
    image = PreprocessedImage(hu, torch.where(seen, cbct.body, body > 0.5), cbct.grid)
    (masks, region, grid), approved, tissues = before.truth, {}, []
    holds = resample(tensor(region, device), grid, cbct.grid, 0) * (cbct.depth_mm > 0)
    for name, matched in before.organs.items():
        shape, organ = earlier.shapes[matched.name], matched.organ
        automatic = earlier.deformation.warp(shape.occupancy, shape.grid, cbct.grid, 0)
        approved[name] = resample(tensor(masks[name], device), grid, cbct.grid, 0) + automatic * (1 - holds)
        tissues.append(Tissue(approved[name], cbct.grid, organ.stiffness, organ.mobile, organ.airless))
    on_bone = np.linalg.inv(earlier.match.on_bone) @ aligned.match.on_bone
    start = Deformation.none(on_bone, aligned.deformation.grid, device)
    registration = Registration(
        aligned.preprocessed, PlanningImages(image, tissues, today.plan.protocol.stiffness), start
    )
    between = registration.finish(registration.rough(np.linalg.inv(earlier.match.matrix) @ aligned.match.matrix))
    masks, region, grid = today.truth
    for name, matched in today.organs.items():
        shape, window = aligned.shapes[matched.name], grid.overlap(grid.around_mask(masks[name], 25))
        truth, where = (tensor(mask[grid.slices_of(window)], device) > 0 for mask in (masks[name], region))
        shares = {
            "plan": aligned.deformation.warp(shape.occupancy, shape.grid, window, 0),
            "earlier scan": between.warp(approved[name], cbct.grid, window, 0),
        }
        shares["both"] = blur(sum(shares.values(), torch.tensor(0)) / 2, window, 1.5)
        found = {source: (share > 0.5) & where for source, share in shares.items()}
        dice = {source: float(2 * (mask & truth).sum() / (mask.sum() + truth.sum())) for source, mask in found.items()}
        yield {"pair": today.name, "organ": name, **dice}
