"""Training one patient's model from their plan, and from any of their scans that a person has reviewed."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from interfraction.errors import InputError
from interfraction.imaging.grid import Grid
from interfraction.imaging.resample import resample
from interfraction.learning.cohort import ContouredScan, key_of
from interfraction.learning.fitting import Options, Progress, describe, train_within
from interfraction.learning.reviewed_shapes import from_reviews
from interfraction.pipeline.plan import PreparedPlan
from interfraction.protocols import Role
from interfraction.segmentation.learning import objective_for
from interfraction.segmentation.patient_specific import KIND, NETWORK, PRIORS, recipe_for, start_from
from interfraction.segmentation.propagate import Shape
from interfraction.training.bundles import Bundle, write_bundle
from interfraction.training.cases import Case, axial_copy
from interfraction.training.feed import Feed
from interfraction.training.loop import Run

USUAL_STEPS = 3000
MOST_STRUCTURES, SMALLEST_CC, MOST_SHARED = 12, 2.0, 0.3
MOST_REVIEWS = 8  # the latest
SIMULATED_SHARE = 3  # simulated days drawn for each draw of a reviewed scan


def personalise(
    plan: PreparedPlan,
    reviewed: Sequence[ContouredScan],
    start: Bundle | None,
    options: Options,
    work: Path,
    out: Path,
    deadline: float | None = None,
    progress: Progress = lambda *_: None,
    curves: Callable[[Run], dict[str, str]] = lambda _: {},
) -> dict[str, Any]:
    """Train a patient-specific model, write its bundle to `out` and return its manifest.

    `reviewed` are CBCTs of this plan, oldest first. `start` is a site's U-Net or an earlier patient-specific model.
    """
    recipe, device, reviewed = recipe_for(options.preset), options.device, reviewed[-MOST_REVIEWS:]
    priors, corrected = from_reviews(plan, reviewed, progress)
    progress("Reading scans", 0)
    hu, grid = axial_copy(plan.ct.volume, recipe.design.spacing_mm, device)
    shapes = {matched.name: replace(shape, **priors.get(matched.name, {})) for matched, shape in plan.structures}
    shares, window = _learnable(plan, shapes, grid)
    case = Case.of_tensors(hu, grid, shares, window)
    case.save(work / "plan")
    scans = []
    for number, (scan, structures) in enumerate(corrected):
        if known := {name: structures[name] for name in case.organs if name in structures}:
            scans.append(work / f"review-{number}")
            Case.of(scan, known, recipe.design.spacing_mm, device).save(scans[-1])
    feed = Feed(scans, [work / "plan"] * max(SIMULATED_SHARE * len(scans), 1), options.seed, device, personal=True)
    filling = [matched.name for matched, _ in plan.structures if matched.organ.fills]
    objective = objective_for(NETWORK, recipe, case.organs, filling, feed)
    if start:
        start_from(objective.network, case.organs, start)
    inputs = plan.keys, [source.key for source in reviewed], start and start.label, recipe
    checkpoint = work / f"checkpoint-{key_of(*inputs, options.seed, options.steps)}"
    run = train_within([objective], checkpoint, options, USUAL_STEPS, deadline, 1.5, progress)
    manifest = describe([], replace(options, kind=KIND), run) | {
        "data": {"reviewed": len(reviewed), "started_from": start and start.label},
        "plan": plan.keys,
        "organs": case.organs,
        "box_mm": window.corners_mm[[0, -1]].tolist(),
        "networks": {NETWORK: asdict(recipe.design)},
        PRIORS: {name: prior["grid"].affine.tolist() for name, prior in priors.items()},
    }
    stored = {name: prior["occupancy"].mul(255).round().byte() for name, prior in priors.items()}
    write_bundle(out, manifest, {NETWORK: objective.network, **({PRIORS: stored} if stored else {})}, curves(run))
    checkpoint.unlink()
    return manifest


def _learnable(plan: PreparedPlan, shapes: dict[str, Shape], grid: Grid) -> tuple[dict[str, Tensor], Grid]:
    """A voxel has one class, so a structure that mostly repeats others, as a CTV does its prostate, is left out."""
    order = (Role.ORGAN, Role.TARGET, Role.OTHER)
    wanted = sorted(
        (matched for matched, shape in plan.structures if matched.is_measured and shape.volume_cc >= SMALLEST_CC),
        key=lambda matched: (not matched.organ.fills, order.index(matched.role)),
    )
    shares: dict[str, Tensor] = {}
    for matched in wanted:
        share = resample(shapes[matched.name].occupancy, shapes[matched.name].grid, grid, 0)
        is_new = sum(float((share * other).sum()) for other in shares.values()) < MOST_SHARED * share.sum()
        if is_new and len(shares) < MOST_STRUCTURES:
            shares[matched.name] = share
    if not shares:
        raise InputError(
            f"The plan has no organ or target of {SMALLEST_CC:g} cc or more, so there is nothing to learn."
        )
    window = grid.overlap(grid.around(np.concatenate([shapes[name].grid.corners_mm for name in shares])))
    return {name: share[grid.slices_of(window)] for name, share in shares.items()}, window
