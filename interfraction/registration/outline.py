"""How far the skin lies from where it was planned, around the target."""

import numpy as np
import torch

from interfraction.imaging.grid import Array, transform_points
from interfraction.imaging.resample import sample_at
from interfraction.registration.preprocessing import PreprocessedCbct, PreprocessedImage

REACH_MM, HALF_LENGTH_MM, CLEAR_OF_EDGE_MM = 400, 40, 12
DIRECTIONS, PATCH = 72, 5  # a patch of 5 by 5 rays is 25 degrees wide and 25 mm long


def outline_change_mm(
    scan: PreprocessedCbct, plan: PreprocessedImage, scan_to_plan: Array, centre_mm: Array
) -> float | None:
    """Return the largest change of a patch of skin along rays from the target's axis, or None if none is imaged."""
    angles = np.linspace(0, 2 * np.pi, DIRECTIONS, endpoint=False)
    rays = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])[:, None] * np.arange(0.5, REACH_MM)[:, None]
    heights = np.arange(-HALF_LENGTH_MM, HALF_LENGTH_MM + 1, 5.0)
    in_plan = centre_mm + rays + np.outer(heights, (0, 0, 1))[:, None, None]
    in_scan = transform_points(np.linalg.inv(scan_to_plan), in_plan)
    # Up to the first skin, so that an arm does not count.
    planned, today = (
        (sample_at(image.body.float(), image.grid, points, 0) > 0.5).cumprod(-1).sum(-1)
        for image, points in ((plan, in_plan), (scan, in_scan))
    )
    depth_mm = sample_at(scan.depth_mm, scan.grid, in_scan, 0).gather(-1, today.clamp(max=REACH_MM - 1)[..., None])
    change = torch.where((depth_mm[..., 0] > CLEAR_OF_EDGE_MM) & (planned * today > 0), today - planned, torch.nan)
    ring = torch.cat([change, change[:, : PATCH - 1]], 1)
    patches = ring.unfold(0, PATCH, 1).unfold(1, PATCH, 1).flatten(2).median(-1).values
    patches = patches[~patches.isnan()]
    return float(patches[patches.abs().argmax()]) if len(patches) else None
