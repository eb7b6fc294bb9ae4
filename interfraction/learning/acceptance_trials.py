"""The whole engine with and without a candidate, on the scans of patients who were held out of its training."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from interfraction.errors import InputError
from interfraction.imaging.resample import blur, regrid
from interfraction.learning.cohort import Paired, Trial
from interfraction.learning.fitting import Progress
from interfraction.learning.pairing import aligned_pair
from interfraction.learning.scoring import Contours, by_engine, cached_json, score_contours
from interfraction.pipeline import stages
from interfraction.pipeline.contour_engine import DEFAULT_METHOD
from interfraction.pipeline.engines import Engine, engine_of
from interfraction.pipeline.synthetic import by_cyclegan, by_plan
from interfraction.protocols import Protocol
from interfraction.qa.acceptance import Gain
from interfraction.synthesis.fidelity import RIM_MM

# How much worse a cycleGAN may be. The deformed plan is the only measure of HU, so the plan-guided image has no error.
IMAGE_MARGINS = {"HU error": 15.0, "Edge shift (mm)": 0.4, "Invented (cc)": 5.0}


def contour_gains(
    trials: Sequence[Trial],
    protocol: Protocol,
    arms: tuple[Path | None, Path],
    device: torch.device,
    work: Path,
    progress: Progress,
) -> list[Gain]:
    """Return the gain in Dice for each scan and organ. `arms` are the model in use, if any, and the candidate."""

    def contour(trial: Trial, site_model: Path | None) -> Contours:
        assert trial.source.with_plan
        engine = engine_of(DEFAULT_METHOD, list(filter(None, (trial.patient_model, site_model))), device, hybrid=True)
        return by_engine(trial.source.with_plan(), engine, protocol, device, trial.organ_choices)

    def both(trial: Trial) -> list[Any]:
        return [score_contours(partial(contour, trial, arm), trial.source.load, trial.source.organs) for arm in arms]

    return [
        Gain(trial.source.patient, old["organ"], (new["dice"] or 0) - (old["dice"] or 0), old["organ"] in trial.edited)
        for trial, scores in _scored({trial: trial.source.key for trial in trials}, both, work, progress)
        for old, new in zip(*scores, strict=True)
        # An engine in use that refuses the scan, or lacks the organ, would hand the candidate a gain.
        if old["volume_cc"] is not None
    ]


def image_gains(
    pairs: Sequence[Paired],
    protocol: Protocol,
    arms: tuple[Path | None, Path],
    device: torch.device,
    work: Path,
    progress: Progress,
) -> list[Gain]:
    """Return each pair's gain in each of IMAGE_MARGINS. `arms` are the model in use, if any, and the candidate."""
    engines = [engine_of(DEFAULT_METHOD, [arm] if arm else [], device) for arm in arms]

    def both(pair: Paired) -> list[Any]:
        try:
            aligned = aligned_pair(pair, protocol, device)
        except InputError:
            return [[], []]
        preprocessed, guided = aligned.preprocessed, stages.plan_guided_ct(aligned)
        planned = regrid(guided, preprocessed.grid, device)
        soft = preprocessed.body & (preprocessed.depth_mm > RIM_MM) & (planned.abs() < 200)

        def faults(engine: Engine) -> list[float]:
            if engine.synthesiser:
                made = by_cyclegan(engine.synthesiser, aligned.cbct.volume, preprocessed, "", guided)
            else:
                made = by_plan(guided, preprocessed)
            error = (regrid(made.volume, preprocessed.grid, device) - planned) * soft
            # Over a few centimetres, which is what dose depends on, and where registration errors cancel.
            error, share = blur(torch.stack([error, soft]), preprocessed.grid, 10)
            return [float((error / share)[soft].abs().mean()), made.fidelity.edge_shift_mm, made.fidelity.invented_cc]

        return list(map(faults, engines))

    return [
        Gain(pair.patient, measure, old - new)
        for pair, scores in _scored({pair: pair.key for pair in pairs}, both, work, progress)
        for measure, old, new in zip(IMAGE_MARGINS, *scores, strict=False)
    ]


def _scored(
    keys: dict[Any, str], score: Callable[[Any], Any], work: Path, progress: Progress
) -> Iterator[tuple[Any, Any]]:
    for done, (item, key) in enumerate(keys.items()):
        progress("Comparing with the engine in use", done / len(keys))
        yield item, cached_json(work / f"{key}.json", partial(score, item))
