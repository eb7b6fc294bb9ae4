"""Scoring a method's contours on a test scan. A score is kept on disk, and never worked out twice."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from interfraction.errors import InputError
from interfraction.imaging.field_of_view import find_field_of_view
from interfraction.imaging.grid import Grid, Volume
from interfraction.imaging.structures import Structure
from interfraction.pipeline.modelled import draw
from interfraction.protocols import Protocol
from interfraction.qa.metrics import compare, volume_and_centroid
from interfraction.segmentation.segmenter import Segmenter

Row = dict[str, Any]
Contours = tuple[Mapping[str, Structure], Mapping[str, float | None]]  # with the predicted IoU of each
_MEASURES = ("dice", "jaccard", "smbd_mm", "hd95_mm", "msd_mm", "rms_mm", "volume_cc")


def kept(path: Path, work_out: Callable[[], Any]) -> Any:
    if not path.exists():
        path.with_suffix(".partial").write_text(json.dumps(work_out()))
        path.with_suffix(".partial").replace(path)
    return json.loads(path.read_text())


def score_contours(
    contour: Callable[[], Contours], load: Callable[[], tuple[Volume, dict[str, Structure]]], organs: Sequence[str]
) -> list[Row]:
    """A row for each organ. A method that refuses a scan has failed on it, and the study goes on."""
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
    """`shown` is the CBCT or its synthetic CT."""
    planes_mm = cbct.grid.to_mm([(0, 0, k) for k in range(cbct.grid.shape[0])])
    drawn = draw(segmenter, protocol, shown, find_field_of_view(cbct), planes_mm).items()
    return {name: item.propagated.structure for name, item in drawn}, {name: item.predicted_iou for name, item in drawn}


def _scores(ours: Structure | None, truth: Structure, grid: Grid) -> Row:
    """An organ that was not found scores no overlap, and has no distance or volume."""
    if not (ours and ours.contours):
        true_cc = volume_and_centroid(truth, grid)[0]
        return dict.fromkeys(_MEASURES) | {"dice": 0.0, "jaccard": 0.0, "true_volume_cc": true_cc}
    found = compare(ours, truth, grid)
    return {key: getattr(found, key) for key in _MEASURES} | {"true_volume_cc": found.reference_volume_cc}
