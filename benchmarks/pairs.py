"""The registration on every reference pair: its accuracy and speed beside peers, its stability, and its uncertainty."""

import argparse
import sys
import time
from dataclasses import asdict, replace
from itertools import pairwise
from statistics import median
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from scipy.cluster.vq import kmeans2
from scipy.stats import spearmanr

from benchmarks.atlas import second_atlas
from benchmarks.pair import PAIRS, PERTURBATIONS, REAL, Pair
from benchmarks.peers import run_peers
from interfraction.imaging.device import pick_device
from interfraction.imaging.resample import resample, sample_at
from interfraction.pipeline import stages
from interfraction.registration import planned
from interfraction.registration.parameters import Parameters
from tests.kit.reference import unpacked

REGIONS = 12  # into which the landmarks are grouped by their positions


def show(title, figures):
    print(f"{title}: {', '.join(f'{name} {value:.3f}' for name, value in figures.items())}", flush=True)


def unregistered(aligned):
    return replace(aligned, deformation=aligned.deformation.rigid_part, uncertainty=None)


def accuracy(pairs, options):
    """The engine's time runs from a loaded scan to all its contours and their metrics, with the plan prepared."""
    for pair in pairs:
        seconds = []
        for _ in range(options.repeats + 1):
            started = time.perf_counter()
            contoured = stages.contour(aligned := pair.align())
            seconds.append(time.perf_counter() - started)
        quality, ours = aligned.quality, median(seconds[1:])
        checks = {"least Jacobian": quality.jacobian_min, "folded": quality.folded_fraction}
        show(pair.name, {"seconds": ours, **pair.figures(aligned), **checks})
        print("  findings:", *sorted({finding.code for finding in contoured.findings if finding.severity > 1}))
        show("  treatment match", pair.figures(unregistered(aligned)))
        for peer, figures in run_peers(pair.day, options.peers).items():
            show(f"  {peer}", figures | {"our share of its time": ours / figures["seconds"]})


def perturbations(pairs, options):
    """The margin is over the better of the true treatment match and the one that the engine was given."""
    for pair in (pair for pair in pairs if pair.name in REAL):
        runs = {kind: pair.align(kind) for kind in (None, *PERTURBATIONS)}
        ours, matched = (
            pd.DataFrame([pair.figures(change(aligned)) for aligned in runs.values()], [k or "none" for k in runs])
            for change in (lambda aligned: aligned, unregistered)
        )
        print(f"{pair.name}\n{ours.round(3)}")
        if pair.organs:
            show("least margin", (ours - matched.clip(lower=matched.iloc[0], axis=1)).min())


def identity(pairs, options):
    for name, plan in {pair.day.parent.name: pair.plan for pair in pairs}.items():
        deformation, ct = stages.align(plan, plan.ct).deformation, plan.preprocessed
        moved_mm = resample(deformation.field_mm, deformation.grid, ct.grid).norm(dim=0)[ct.body].cpu().numpy()
        show(f"{name} against itself (mm)", {"mean": moved_mm.mean(), "95th percentile": np.quantile(moved_mm, 0.95)})


def sensitivity(pairs, options):
    usually = {pair: pair.align() for pair in pairs}

    def summary(parameters):
        plans = {pair.plan: replace(pair.plan, parameters=parameters) for pair in pairs}
        figures = [(bool(pair.organs), pair.figures(pair.realign(usually[pair], plans[pair.plan]))) for pair in pairs]
        dice, errors_mm = ([np.mean([*row.values()]) for kind, row in figures if kind == k] for k in (True, False))
        return pd.Series({"Dice": np.mean(dice), "landmarks (mm)": np.mean(errors_mm)})

    show("The mean over pairs", usual := summary(Parameters()))
    for name, value in asdict(Parameters()).items():
        for factor in (0.7, 1.3) if name in (options.parameters or [name]) else ():
            changed = round(value * factor) if isinstance(value, int) else value * factor
            show(f"{name} = {changed:.4g}", summary(replace(Parameters(), **{name: changed})) - usual)


def uncertainty(pairs, options):
    table = pd.DataFrame([row for pair in pairs if pair.organs for row in pair.rows(pair.align(), with_surface=True)])
    print(table.round(3).to_string(index=False))
    simulated = table[~table.pair.isin(REAL)]
    for name, part in (("all", table), ("simulated", simulated)):
        print(f"Rank correlation over {name} {len(part)} organs: {spearmanr(part.uncertainty_mm, part.smbd_mm)[0]:.2f}")
    good = simulated[simulated.dice > 0.9]
    print(f"Flagged: {good.flagged.sum()} of {len(good)} simulated contours with a Dice above 0.90")
    for pair in (pair for pair in pairs if not pair.organs):
        _landmark_uncertainty(pair, pair.name, pair.align())
        with patch.object(planned, "breathing_air", lambda _, lungs, __: torch.zeros_like(lungs)):
            _landmark_uncertainty(pair, "With the lungs filled like gas", pair.align(plan=replace(pair.plan)))


def _landmark_uncertainty(pair, title, aligned):
    points_mm, errors_mm = np.array(pair.rules["landmarks"]["scan_mm"]), pair.landmark_errors_mm(aligned.deformation)
    said_mm = sample_at(aligned.uncertainty.error_mm, aligned.uncertainty.grid, points_mm).cpu().numpy()
    table = pd.DataFrame({"error (mm)": errors_mm, "uncertainty (mm)": said_mm})
    regions = table.groupby(kmeans2(points_mm, REGIONS, minit="++", seed=0)[1]).mean()
    ranks = {"rank correlation over regions": spearmanr(regions)[0], "over landmarks": spearmanr(table)[0]}
    show(title, dict(table.mean()) | ranks)
    print("  findings:", *(finding.message for finding in aligned.uncertainty.findings()))


def atlas(pairs, options):
    """The true contours of the day before stand in for approved ones."""
    rows = [
        row for before, today in pairwise(pairs) if before.plan is today.plan for row in second_atlas(before, today)
    ]
    print((table := pd.DataFrame(rows)).round(3).to_string(index=False))
    show("Mean Dice", table.mean(numeric_only=True))


PARTS = {part.__name__: part for part in (accuracy, perturbations, identity, uncertainty, atlas, sensitivity)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=[*PARTS])
    parser.add_argument("--pairs", nargs="+", choices=PAIRS, default=PAIRS, metavar="COURSE/DAY")
    parser.add_argument("--peers", nargs="*", choices=["elastix", "plastimatch", "convexadam"], default=["elastix"])
    parser.add_argument("--parameters", nargs="+", choices=asdict(Parameters()), help="change only these")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    if not all(map(unpacked, options.pairs)):
        sys.exit("The reference data is absent; see docs/testing.md.")
    pairs = [Pair(name, pick_device(options.device)) for name in options.pairs]
    print(f"Only {', '.join(REAL)} show real motion. The other days are simulated.")
    for part in options.parts:
        print(f"\n{part.capitalize()}", flush=True)
        PARTS[part](pairs, options)


if __name__ == "__main__":
    main()
