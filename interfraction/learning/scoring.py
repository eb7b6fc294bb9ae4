"""Scoring a method's contours on a test scan. Scores are cached on disk, so that a study can be resumed."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from interfraction.errors import InputError
from interfraction.imaging.field_of_view import find_field_of_view
from interfraction.imaging.grid import Grid, Volume
from interfraction.imaging.structures import Structure
from interfraction.learning.cohort import ScanWithPlan
from interfraction.pipeline import stages
from interfraction.pipeline.engines import Engine
from interfraction.pipeline.modelled import draw
from interfraction.pipeline.plan import prepare_plan
from interfraction.protocols import Protocol
from interfraction.qa.metrics import compare, volume_and_centroid
from interfraction.segmentation.segmenter import Segmenter

Row = dict[str, Any]
Contours = tuple[Mapping[str, Structure], Mapping[str, float | None]]  # with the predicted IoU of each
_MEASURES = ("dice", "jaccard", "smbd_mm", "hd95_mm", "msd_mm", "rms_mm", "volume_cc")


def cached_json(path: Path, compute: Callable[[], Any]) -> Any:
    """Return the value in a JSON file, which is computed and written first if the file does not exist."""
    if not path.exists():
        path.with_suffix(".partial").write_text(json.dumps(compute()))
        path.with_suffix(".partial").replace(path)
    return json.loads(path.read_text())


def score_contours(
    contour: Callable[[], Contours], load: Callable[[], tuple[Volume, dict[str, Structure]]], organs: Sequence[str]
) -> list[Row]:
    """Return a row of scores for each organ. A method that refuses the scan has failed on it, and scores 0."""
    scan, truth = load()
    try:
        ours, ious = contour()
    except InputError:
        ours, ious = {}, {}
    return [
        {"organ": organ, **_scores(ours.get(organ), truth[organ], scan.grid), "confidence": ious.get(organ)}
        for organ in organs
        if organ in truth
    ]


def by_network(segmenter: Segmenter, protocol: Protocol, cbct: Volume, shown: Volume) -> Contours:
    """Return a network's contours on a CBCT. `shown` is that CBCT or its synthetic CT."""
    planes_mm = cbct.grid.to_mm([(0, 0, k) for k in range(cbct.grid.shape[0])])
    drawn = draw(segmenter, protocol, shown, find_field_of_view(cbct), planes_mm).items()
    return {name: item.propagated.structure for name, item in drawn}, {name: item.predicted_iou for name, item in drawn}


def by_engine(
    inputs: ScanWithPlan,
    engine: Engine,
    protocol: Protocol,
    device: torch.device,
    choices: Mapping[str, str] | None = None,
) -> Contours:
    """Return the contours that an engine makes from the plan. `choices` say which planning structure is an organ."""
    assert inputs.rtstruct
    plan = prepare_plan(inputs.ct, inputs.rtstruct, [protocol], device, choices)
    contoured = stages.contour(stages.align(plan, inputs.cbct, inputs.regs, inputs.same_patient, engine))
    return {structure.name: structure for structure in contoured.structures}, {}


def _scores(ours: Structure | None, truth: Structure, grid: Grid) -> Row:
    """An organ that was not found scores no overlap, and has no distance or volume."""
    if not (ours and ours.contours):
        true_cc = volume_and_centroid(truth, grid)[0]
        return dict.fromkeys(_MEASURES) | {"dice": 0.0, "jaccard": 0.0, "true_volume_cc": true_cc}
    found = compare(ours, truth, grid)
    return {key: getattr(found, key) for key in _MEASURES} | {"true_volume_cc": found.reference_volume_cc}
