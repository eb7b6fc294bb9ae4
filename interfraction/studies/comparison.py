"""The studies of Dai et al.: a cycleGAN cross-validated by patient, and four ways to contour behind it."""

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
from interfraction.learning.fitting import Options, fit, part_of
from interfraction.learning.fitting_cyclegan import fit_cyclegan
from interfraction.learning.pairing import aligned_pair
from interfraction.learning.scoring import Contours, Row, by_network, cached_json, score_contours
from interfraction.pipeline.stages import plan_guided_ct
from interfraction.qa.image_quality import image_metrics
from interfraction.segmentation.segmenter import Segmenter
from interfraction.studies.running import StudyRun, row_labels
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
    """This holds the scores of a comparison of methods, over all its folds."""

    images: list[Row] = field(default_factory=list)  # one for each test pair and image
    slices: list[Row] = field(default_factory=list)  # through the first test pair of each fold
    scores: list[Row] = field(default_factory=list)  # one for each method, test scan and organ
    unregistered: list[str] = field(default_factory=list)  # the test pairs that have no reference


def compare_by_folds(
    pairs: Sequence[Paired], contoured: Sequence[ContouredScan], folds: Sequence[set[str]], run: StudyRun, work: Path
) -> MethodComparison:
    """Test on each of `folds` of patients in turn. With no `contoured` CBCTs, only the cycleGAN is studied."""
    found, options = MethodComparison(), run.options
    total, done = len(folds) * (1 + len(METHODS) * bool(contoured)), 0

    def trained(
        train: Callable[..., object], sources: Sequence[ContouredScan | Paired], chosen: Options, doing: str
    ) -> Path:
        nonlocal done
        if not sources:
            raise InputError(f"{doing} has no patient left to train on; give more data, or more --folds.")
        behind = chosen.synthesiser and chosen.synthesiser.label
        settings = chosen.kind, chosen.organs, chosen.preset, chosen.steps, chosen.seed, run.minutes, behind
        key = key_of([source.key for source in sources], settings)
        path = run.trained(train, sources, chosen, key, work, part_of(run.progress, doing, done, total))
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
        run.progress(f"Fold {number}: scoring", done / total)
        for pair in (pair for pair in pairs if pair.patient in tested):
            path = run.path("scores", f"{key_of(pair.key, synthesiser.label)}.json")
            is_first = not any(row["fold"] == number for row in found.slices)
            result = cached_json(path, partial(_score_images, pair, synthesiser, options, is_first))
            found.images.extend(row_labels(number, pair) | row for row in result["rows"])
            found.slices.extend([row_labels(number, pair) | result["slice"]] if is_first and "slice" in result else [])
            found.unregistered.extend([] if result["rows"] else [pair.key[:8]])
        for source in (source for source in contoured if source.patient in tested):
            rows = _score_methods(source, segmenters, synthesiser, run)
            found.scores.extend(row_labels(number, source) | row for row in rows)
    return found


def _score_images(pair: Paired, synthesiser: Synthesiser, options: Options, with_slice: bool) -> Row:
    """Score the CBCT and its synthetic CT against the deformed planning CT, within the imaged body."""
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
    picture = {"slice": {"planes": planes, "pixel_mm": preprocessed.grid.spacing_mm[0]}}
    return {"rows": rows} | (picture if with_slice else {})


def _score_methods(
    source: ContouredScan, segmenters: dict[str, Segmenter], synthesiser: Synthesiser, run: StudyRun
) -> Iterator[Row]:
    options, load = run.options, cache(source.load)

    @cache
    def synthetic() -> Volume:
        return synthesiser.synthesise(load()[0], find_field_of_view(load()[0]))

    def contour(segmenter: Segmenter) -> Contours:
        cbct = load()[0]
        return by_network(segmenter, options.protocol, cbct, synthetic() if segmenter.needs_synthesis else cbct)

    for method, segmenter in segmenters.items():
        path = run.path("scores", f"{key_of(source.key, segmenter.label, options.organs)}.json")
        rows = cached_json(path, partial(score_contours, partial(contour, segmenter), load, options.organs))
        yield from ({"method": method} | row for row in rows)
