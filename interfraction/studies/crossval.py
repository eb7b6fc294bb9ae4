"""Cross-validation of the U-Net over a grid of training sets, beside registration. Finished parts are never redone."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path

from interfraction.errors import InputError
from interfraction.learning.cohort import ContouredScan, key_of
from interfraction.learning.fitting import Options, Progress, fit, part_of
from interfraction.learning.scoring import Contours, Row, by_network, kept, score_contours
from interfraction.pipeline import stages
from interfraction.pipeline.engines import Engine
from interfraction.pipeline.plan import prepare_plan
from interfraction.segmentation.segmenter import Segmenter
from interfraction.studies.design import Fold, Setting
from interfraction.training.bundles import read_bundle

BASELINES = {"rigid": "Rigid (Mattes MI)", "deformable": "Deformable (intensity)", "morphons": "Morphons"}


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
    # Scored like any other refusal, a scan whose plan is unknown would give each baseline a Dice of 0.
    if baselines and (problems := [scan.plan_problem for fold in folds for scan in fold.test if scan.plan_problem]):
        raise InputError(f"{problems[0]} With --no-baselines, the study needs no plans.")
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
                fit(sources, [], chosen, work, path, deadline, part_of(progress, doing, done, total))
            done += 1
        for source in fold.test:
            progress(f"Fold {number}: scoring", done / total)
            about = {"fold": number, "patient": key_of(source.patient)[:8], "scan": source.key[:8]}
            rows += [about | row for row in _score_scan(source, bundles, options, baselines, out / "scores")]
            done += 0.25
    return rows


def _score_scan(
    source: ContouredScan, bundles: Mapping[Setting, Path], options: Options, baselines: bool, folder: Path
) -> Iterator[Row]:
    load = cache(source.load)
    planned = cache(source.with_plan) if source.with_plan and baselines else None

    def by_bundle(path: Path) -> Contours:
        return by_network(Segmenter.of(read_bundle(path), options.device), options.protocol, load()[0], load()[0])

    def by_registration(method: str) -> Contours:
        assert planned
        rtstruct = planned().rtstruct
        assert rtstruct
        plan = prepare_plan(planned().ct, rtstruct, [options.protocol], options.device)
        contoured = stages.contour(
            stages.align(plan, planned().cbct, planned().regs, planned().same_patient, Engine(method))
        )
        return {structure.name: structure for structure in contoured.structures}, {}

    jobs: list[tuple[Row, str, Callable[[], Contours]]] = [
        ({"method": setting.label, **asdict(setting)}, path.name, partial(by_bundle, path))
        for setting, path in bundles.items()
    ]
    jobs += [
        ({"method": label}, method, partial(by_registration, method)) for method, label in BASELINES.items() if planned
    ]
    for about, name, job in jobs:
        path = folder / f"{key_of(source.key, name, options.organs)}.json"
        yield from (about | scores for scores in kept(path, partial(score_contours, job, load, options.organs)))
