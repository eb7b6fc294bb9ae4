"""Cross-validation of the U-Net over a grid of training sets, beside registration. Finished parts are never redone."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from interfraction.errors import InputError
from interfraction.imaging.field_of_view import find_field_of_view
from interfraction.imaging.grid import Grid
from interfraction.imaging.structures import Structure
from interfraction.pipeline import stages
from interfraction.pipeline.engines import Engine, Method
from interfraction.pipeline.modelled import draw
from interfraction.pipeline.plan import prepare_plan
from interfraction.qa.metrics import compare, volume_and_centroid
from interfraction.segmentation.segmenter import Segmenter
from interfraction.studies.cohort import Source, key_of
from interfraction.studies.design import Fold, Setting
from interfraction.studies.fitting import Options, Progress, fit
from interfraction.training.bundles import read_bundle

BASELINES = {
    Method.RIGID: "Rigid (Mattes MI)",
    Method.DEFORMABLE: "Deformable (intensity)",
    Method.MORPHONS: "Morphons",
}
Row = dict[str, Any]


def cross_validate(
    folds: Sequence[Fold],
    grid: Sequence[Setting],
    options: Options,
    minutes: float | None,
    baselines: bool,
    out: Path,
    work: Path,
    progress: Progress,
) -> list[Row]:
    """One row for each method, test scan and organ. Bundles and scores are kept in `out`, under their inputs' hash."""
    rows, done = [], 0.0
    total = sum(len(grid) + len(fold.test) / 4 for fold in folds)
    for folder in ("models", "scores"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    for number, fold in enumerate(folds, start=1):
        bundles = {}
        for setting in grid:
            sources, doing = fold.training(setting), f"Fold {number}: {setting.label}"
            chosen = replace(options, domains=("cbct", "ct", "pseudo")[: 2 + setting.pseudo])
            name = key_of(
                [s.key for s in sources],
                chosen.organs,
                chosen.preset,
                chosen.domains,
                chosen.steps,
                chosen.seed,
                minutes,
            )
            bundles[setting] = path = out / "models" / name
            if not path.exists():
                deadline = time.monotonic() + 60 * minutes if minutes else None
                fit(sources, [], chosen, work, path, deadline, partial(_within, progress, doing, done, total))
            done += 1
        for source in fold.test:
            progress(f"Fold {number}: scoring", done / total)
            about = {"fold": number, "patient": key_of(source.patient)[:8], "scan": source.key[:8]}
            rows += [about | row for row in _score_scan(source, bundles, options, baselines, out / "scores")]
            done += 0.25
    return rows


def _within(progress: Progress, doing: str, done: float, total: float, stage: str, share: float) -> None:
    progress(doing, (done + share * stage.startswith("Training")) / total)


def _score_scan(
    source: Source, bundles: Mapping[Setting, Path], options: Options, baselines: bool, folder: Path
) -> Iterator[Row]:
    load = cache(source.load)
    planned = cache(source.with_plan) if source.with_plan and baselines else None

    def by_network(path: Path) -> Mapping[str, Structure]:
        scan, segmenter = load()[0], Segmenter.of(read_bundle(path), options.device)
        planes_mm = scan.grid.to_mm([(0, 0, k) for k in range(scan.grid.shape[0])])
        drawn = draw(segmenter, options.protocol, scan, find_field_of_view(scan), planes_mm)
        return {name: item.carried.structure for name, item in drawn.items()}

    def by_registration(method: Method) -> Mapping[str, Structure]:
        assert planned
        plan = prepare_plan(planned().ct, planned().rtstruct, [options.protocol], options.device)
        contoured = stages.contour(stages.align(plan, planned().cbct, planned().regs, engine=Engine(method)))
        return {structure.name: structure for structure in contoured.structures}

    jobs: list[tuple[Row, str, Callable[[], Mapping[str, Structure]]]] = [
        ({"method": setting.label, **asdict(setting)}, path.name, partial(by_network, path))
        for setting, path in bundles.items()
    ]
    jobs += [
        ({"method": label}, method.value, partial(by_registration, method))
        for method, label in BASELINES.items()
        if planned
    ]
    for about, name, job in jobs:
        path = folder / f"{key_of(source.key, name, options.organs)}.json"
        if not path.exists():
            scan, truth = load()
            try:
                ours = job()
            except InputError:  # a method that refuses a scan has failed on it, and the study goes on
                ours = {}
            scores = [
                _scores(organ, ours.get(organ), truth[organ], scan.grid) for organ in options.organs if organ in truth
            ]
            path.with_suffix(".partial").write_text(json.dumps(scores))
            path.with_suffix(".partial").replace(path)
        yield from (about | scores for scores in json.loads(path.read_text()))


def _scores(organ: str, ours: Structure | None, truth: Structure, grid: Grid) -> Row:
    """An organ that was not found scores no overlap, and has no distance or volume."""
    if not (ours and ours.contours):
        true_cc = volume_and_centroid(truth, grid)[0]
        return {
            "organ": organ,
            "dice": 0.0,
            "jaccard": 0.0,
            "smbd_mm": None,
            "volume_cc": None,
            "true_volume_cc": true_cc,
        }
    found = compare(ours, truth, grid)
    metrics = {key: getattr(found, key) for key in ("dice", "jaccard", "smbd_mm", "volume_cc")}
    return {"organ": organ, **metrics, "true_volume_cc": found.reference_volume_cc}
