"""Cross-validation of the U-Net over a grid of training sets, beside registration. Finished parts are never redone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path

from interfraction.errors import InputError
from interfraction.learning.cohort import ContouredScan, key_of
from interfraction.learning.fitting import fit, part_of
from interfraction.learning.scoring import Contours, Row, by_engine, by_network, cached_json, score_contours
from interfraction.pipeline.engines import Engine
from interfraction.segmentation.segmenter import Segmenter
from interfraction.studies.design import Fold, Setting
from interfraction.studies.running import StudyRun, row_labels
from interfraction.training.bundles import read_bundle

BASELINES = {"rigid": "Rigid (Mattes MI)", "deformable": "Deformable (intensity)", "morphons": "Morphons"}


def cross_validate(
    folds: Sequence[Fold], grid: Sequence[Setting], baselines: bool, run: StudyRun, work: Path
) -> list[Row]:
    """Train and score each fold's networks, and return a row for each method, test scan and organ."""
    # Scored like any other refusal, a scan whose plan is unknown would give each baseline a Dice of 0.
    if baselines and (problems := [scan.plan_problem for fold in folds for scan in fold.test if scan.plan_problem]):
        raise InputError(f"{problems[0]} With --no-baselines, the study needs no plans.")
    rows, done = [], 0.0
    total = sum(len(grid) + len(fold.test) / 4 for fold in folds)
    for number, fold in enumerate(folds, start=1):
        bundles = {}
        for setting in grid:
            sources, doing = fold.training(setting), f"Fold {number}: {setting.label}"
            chosen = replace(run.options, domains=("cbct", "ct", "pseudo")[: 2 + setting.pseudo])
            inputs = chosen.organs, chosen.preset, chosen.domains, chosen.steps, chosen.seed, run.minutes
            key = key_of([source.key for source in sources], *inputs)
            bundles[setting] = run.trained(fit, sources, chosen, key, work, part_of(run.progress, doing, done, total))
            done += 1
        for source in fold.test:
            run.progress(f"Fold {number}: scoring", done / total)
            rows += [row_labels(number, source) | row for row in _score_scan(source, bundles, baselines, run)]
            done += 0.25
    return rows


def _score_scan(
    source: ContouredScan, bundles: Mapping[Setting, Path], baselines: bool, run: StudyRun
) -> Iterator[Row]:
    options, load = run.options, cache(source.load)
    planned = cache(source.with_plan) if source.with_plan and baselines else None

    def by_bundle(path: Path) -> Contours:
        return by_network(Segmenter.of(read_bundle(path), options.device), options.protocol, load()[0], load()[0])

    def by_registration(method: str) -> Contours:
        assert planned
        return by_engine(planned(), Engine(method), options.protocol, options.device)

    jobs: list[tuple[Row, str, Callable[[], Contours]]] = [
        ({"method": setting.label, **asdict(setting)}, path.name, partial(by_bundle, path))
        for setting, path in bundles.items()
    ]
    jobs += [
        ({"method": label}, method, partial(by_registration, method)) for method, label in BASELINES.items() if planned
    ]
    for about, name, job in jobs:
        path = run.path("scores", f"{key_of(source.key, name, options.organs)}.json")
        yield from (about | scores for scores in cached_json(path, partial(score_contours, job, load, options.organs)))
