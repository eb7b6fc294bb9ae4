"""The studies of Dai et al.: a cycleGAN cross-validated by patient, and four ways to contour behind it."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from pathlib import Path

from interfraction.errors import InputError
from interfraction.imaging.body import normalised
from interfraction.imaging.field_of_view import find_field_of_view
from interfraction.imaging.grid import Volume
from interfraction.imaging.resample import regrid
from interfraction.learning.cohort import ContouredScan, Paired, key_of
from interfraction.learning.fitting import Options, Progress, fit, part_of
from interfraction.learning.fitting_cyclegan import fit_cyclegan
from interfraction.learning.pairing import aligned_pair
from interfraction.learning.scoring import Contours, Row, by_network, kept, score_contours
from interfraction.pipeline.stages import plan_guided_ct
from interfraction.qa.image_quality import image_metrics
from interfraction.segmentation.segmenter import Segmenter
from interfraction.synthesis.cyclegan import KIND, Synthesiser
from interfraction.synthesis.fidelity import RIM_MM, fidelity
from interfraction.training.bundles import read_bundle

# The kind of network, and whether it is shown the synthetic CT. The first is the paper's own.
METHODS = {
    "sCT + MS R-CNN": ("msrcnn", True),
    "CBCT-only MS R-CNN": ("msrcnn", False),
    "sCT + U-Net": ("unet", True),
    "sCT + DA-FCN": ("dafcn", True),
}


@dataclass(frozen=True, eq=False)
class MethodComparison:
    images: list[Row] = field(default_factory=list)  # one for each test pair and image
    slices: list[Row] = field(default_factory=list)  # through the first test pair of each fold
    scores: list[Row] = field(default_factory=list)  # one for each method, test scan and organ
    unregistered: list[str] = field(default_factory=list)  # the test pairs that have no reference


def compare_by_folds(
    pairs: Sequence[Paired],
    contoured: Sequence[ContouredScan],
    folds: Sequence[set[str]],
    options: Options,
    minutes: float | None,
    out: Path,
    work: Path,
    progress: Progress,
) -> MethodComparison:
    """`folds` are the patients tested in turn. With no `contoured` CBCTs, only the cycleGAN is studied."""
    found, total, done = MethodComparison(), len(folds) * (1 + len(METHODS) * bool(contoured)), 0
    for folder in ("models", "scores"):
        (out / folder).mkdir(parents=True, exist_ok=True)

    def trained(
        train: Callable[..., object], sources: Sequence[ContouredScan | Paired], chosen: Options, doing: str
    ) -> Path:
        nonlocal done
        if not sources:
            raise InputError(f"{doing} has no patient left to train on; give more data, or more --folds.")
        behind = chosen.synthesiser and chosen.synthesiser.label
        settings = chosen.kind, chosen.organs, chosen.preset, chosen.steps, chosen.seed, minutes, behind
        path = out / "models" / key_of([source.key for source in sources], settings)
        if not path.exists():
            deadline = time.monotonic() + 60 * minutes if minutes else None
            train(sources, [], chosen, work, path, deadline, part_of(progress, doing, done, total))
        done += 1
        return path

    for number, tested in enumerate(folds, start=1):
        others, chosen = [pair for pair in pairs if pair.patient not in tested], replace(options, kind=KIND, organs=())
        path = trained(fit_cyclegan, others, chosen, f"Fold {number}: the cycleGAN")
        synthesiser, segmenters = Synthesiser.of(read_bundle(path), options.device), {}
        for method, (kind, behind) in METHODS.items() if contoured else ():
            chosen = replace(options, kind=kind, as_rival=kind == "unet", synthesiser=synthesiser if behind else None)
            training = [source for source in contoured if source.patient not in tested]
            path = trained(fit, training, replace(chosen, domains=("cbct",)), f"Fold {number}: {method}")
            segmenters[method] = Segmenter.of(read_bundle(path), options.device)
        progress(f"Fold {number}: scoring", done / total)
        for pair in (pair for pair in pairs if pair.patient in tested):
            path = out / "scores" / f"{key_of(pair.key, synthesiser.label)}.json"
            is_first = not any(row["fold"] == number for row in found.slices)
            result = kept(path, partial(_score_images, pair, synthesiser, options, is_first))
            found.images.extend(_about(number, pair) | row for row in result["rows"])
            found.slices.extend([_about(number, pair) | result["slice"]] if is_first and "slice" in result else [])
            found.unregistered.extend([] if result["rows"] else [pair.key[:8]])
        for source in (source for source in contoured if source.patient in tested):
            rows = _score_methods(source, segmenters, synthesiser, options, out / "scores")
            found.scores.extend(_about(number, source) | row for row in rows)
    return found


def _about(fold: int, source: ContouredScan | Paired) -> Row:
    return {"fold": fold, "patient": key_of(source.patient)[:8], "scan": source.key[:8]}


def _score_images(pair: Paired, synthesiser: Synthesiser, options: Options, with_slice: bool) -> Row:
    """Against the deformed planning CT, within the imaged body."""
    try:
        aligned = aligned_pair(pair, options.protocol, options.device)
    except InputError:
        return {"rows": []}
    preprocessed, cbct = aligned.preprocessed, aligned.cbct.volume
    volumes = cbct, synthesiser.synthesise(cbct, preprocessed.field_of_view), plan_guided_ct(aligned)
    scan, made, planned = (regrid(volume, preprocessed.grid, options.device) for volume in volumes)
    body, reference = (preprocessed.body & (preprocessed.depth_mm > RIM_MM)).cpu().numpy(), planned.cpu().numpy()
    images = {"CBCT": scan, "Levelled CBCT": normalised(scan, preprocessed.tissue_hu), "Synthetic CT": made}
    rows = [{"image": name, **asdict(image_metrics(hu.cpu().numpy(), reference, body))} for name, hu in images.items()]
    rows[-1] |= asdict(fidelity(made, preprocessed))
    shown = {"CBCT": scan, "Synthetic CT": made, "Deformed plan": planned}
    planes = {name: hu[len(hu) // 2].round().int().tolist() for name, hu in shown.items()}
    return {"rows": rows} | (
        {"slice": {"planes": planes, "pixel_mm": preprocessed.grid.spacing_mm[0]}} if with_slice else {}
    )


def _score_methods(
    source: ContouredScan, segmenters: dict[str, Segmenter], synthesiser: Synthesiser, options: Options, folder: Path
) -> Iterator[Row]:
    load = cache(source.load)

    @cache
    def synthetic() -> Volume:
        return synthesiser.synthesise(load()[0], find_field_of_view(load()[0]))

    def contour(segmenter: Segmenter) -> Contours:
        cbct = load()[0]
        return by_network(segmenter, options.protocol, cbct, synthetic() if segmenter.needs_synthesis else cbct)

    for method, segmenter in segmenters.items():
        path = folder / f"{key_of(source.key, segmenter.label, options.organs)}.json"
        rows = kept(path, partial(score_contours, partial(contour, segmenter), load, options.organs))
        yield from ({"method": method} | row for row in rows)
