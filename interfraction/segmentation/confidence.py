"""The accuracy of a propagated contour is estimated from confidence features, which need no ground truth."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from interfraction.imaging.deformation import Deformation
from interfraction.imaging.grid import Grid, transform_points
from interfraction.imaging.resample import blur, resample
from interfraction.registration.preprocessing import PreprocessedCbct
from interfraction.segmentation.propagate import Shape

LARGEST_MOVE_MM = 40.0
LEAST_SCAN_MISMATCH = 0.05  # of the scans that the weights were fitted on
LEAST_IOU = 0.77  # a Dice of 0.87, below which a contour is flagged
# Of `terms`, for the logarithm of the Dice lost: with no network, and with one. `benchmarks.flag --fit` gives them.
WEIGHTS = {False: (0.62, 0.43, 0.32, 0.36, 0.47), True: (0.16, 0.48, 0.16, 0.23, 0.39, 0.24)}


@dataclass(frozen=True)
class ConfidenceFeatures:
    """These measurements of one propagated contour each rise as it becomes less likely to be right."""

    mismatch: float  # one less the correlation of the two scans' high-pass images around its surface
    scan_mismatch: float  # the same over the whole scan
    refinement: float  # the Dice lost between the rough registration and the final one
    shape_change: float  # the Dice lost against its planned shape, placed rigidly
    disagreement: float | None  # the Dice lost against the networks' contour, if there is one


def terms(features: ConfidenceFeatures) -> list[float]:
    """Return the inputs of the log-linear model: a constant, and the logarithm of each feature that is present."""
    scan_mismatch = max(features.scan_mismatch, LEAST_SCAN_MISMATCH)
    losses = features.mismatch, scan_mismatch, features.refinement, features.shape_change, features.disagreement
    return [1.0, *(math.log(max(lost, 0) + 0.01) for lost in losses if lost is not None)]


def expected_iou(features: ConfidenceFeatures) -> float:
    """Predict the IoU of a contour with the true organ."""
    dice = max(1 - math.exp(np.dot(WEIGHTS[features.disagreement is not None], terms(features))), 0)
    return dice / (2 - dice)


def confidence_features(
    shapes: Mapping[str, Shape],
    deformation: Deformation,
    rough: Deformation,
    probabilities: Mapping[str, Tensor],
    region: Grid,
    agreement: tuple[Tensor, Tensor],
    cbct: PreprocessedCbct,
) -> dict[str, ConfidenceFeatures]:
    """Measure each structure inside the field of view. `probabilities` are on `region`, a window of `agreement`."""
    grid, features, maps = cbct.grid.with_spacing(region.spacing_mm), {}, torch.stack(agreement)
    seen = resample(cbct.depth_mm, cbct.grid, grid) > 0
    for name, shape in shapes.items():
        placed = transform_points(np.linalg.inv(deformation.rigid), shape.grid.corners_mm)
        if (window := grid.overlap(grid.around(placed, LARGEST_MOVE_MM))).is_empty:
            continue
        part, coarse = grid.slices_of(window), shape.grid.with_spacing(np.maximum(shape.grid.spacing_mm, 2))
        planned = resample(shape.occupancy, shape.grid, coarse)
        ours, earlier, rigid = (
            item.warp(planned, coarse, window, 0) * seen[part] for item in (deformation, rough, deformation.rigid_part)
        )
        if ours.sum() < 1:
            continue
        smooth, disagreement = blur(ours, window, 3), None
        shell = smooth * (1 - smooth)
        if name in probabilities and not (common := window.overlap(region)).is_empty:
            theirs = (probabilities[name][region.slices_of(common)] > 0.5) * seen[grid.slices_of(common)]
            disagreement = _lost(ours[window.slices_of(common)], theirs.float())
        mismatches = _mismatch(maps[:, *part] * shell), _mismatch(maps)
        features[name] = ConfidenceFeatures(*mismatches, _lost(ours, earlier), _lost(ours, rigid), disagreement)
    return features


def _mismatch(maps: Tensor) -> float:
    common, energy = maps.flatten(1).sum(1)
    return float(1 - common / (energy + 1))


def _lost(first: Tensor, second: Tensor) -> float:
    return float((first - second).abs().sum() / (first.sum() + second.sum() + 1e-6))
