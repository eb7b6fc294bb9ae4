"""How well the flag for a doubtful contour works, on simulated days of some plans, many of them made to fail."""

import argparse
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.optimize import lsq_linear

from benchmarks.endurance import phantom
from interfraction.formats.folders import Folder
from interfraction.imaging.body import body_of
from interfraction.imaging.deformation import Deformation
from interfraction.imaging.grid import AIR_HU, Grid
from interfraction.imaging.resample import blur, lattice, resample, tensor
from interfraction.pipeline.engines import engine_of
from interfraction.pipeline.hybrid import deform, shapes_to_propagate
from interfraction.pipeline.plan import prepare_plan
from interfraction.protocols import load_protocols
from interfraction.registration.correction import with_plan_as_guide
from interfraction.registration.preprocessing import PreprocessedCbct
from interfraction.segmentation import confidence
from interfraction.simulation.canvas import Anatomy, smooth_noise
from interfraction.simulation.days import FILLING_SPREADS, another_day, random_day, with_gas, with_other_contents
from interfraction.simulation.scanners import Imager, inside_field_of_view, scan_cbct
from tests.kit.objects import Case
from tests.kit.stand_ins import patient_bundle

CPU = torch.device("cpu")
KINDS = ("ordinary", "extreme filling", "ordinary", "displaced", "poor image", "displaced and poor")


def anatomy_of(plan):
    organs = {m.name: shape for m, shape in plan.structures if m.role == "organ" and m.organ.mobile}
    corners = np.concatenate([shape.grid.corners_mm for shape in organs.values()])
    centre = (corners.min(0) + corners.max(0)) / 2
    grid = Grid.centred((88, 128, 176), 2.5)
    grid = Grid.axial(grid.shape, grid.affine[:3, 3] + (*plan.preprocessed.grid.centre_mm[:2], centre[2]), 2.5)
    hu = resample(plan.preprocessed.hu, plan.preprocessed.grid, grid, AIR_HU)
    shares = {name: resample(shape.occupancy, shape.grid, grid, 0) for name, shape in organs.items()}
    return Anatomy(hu, {"BODY": body_of(hu > -450, grid).float()} | shares, grid), list(organs), centre


def day_of(planned, organs, centre, kind, random):
    today, imager, grid = with_other_contents(planned, random), Imager.draw(random), planned.grid
    if kind == "extreme filling":
        factors = {name: random.choice([0.2, 0.3, 2.5, 3.2]) for name in organs if name in FILLING_SPREADS}
        today = another_day(today, factors, random)
    else:
        today = random_day(today, random)
    if "displaced" in kind:
        coarse = grid.with_spacing(5.0)
        away = lattice(coarse.shape, tensor(coarse.affine, CPU)) - tensor(centre, CPU)[:, None, None, None]
        reach = torch.exp(-away.square().sum(0) / (2 * 45**2))
        flow = Deformation.of_velocity(
            random.uniform(8, 20) * reach * smooth_noise(coarse, 60, 3, random, CPU), coarse, 4
        )
        today = Anatomy(
            flow.warp(today.hu, grid, grid), {k: flow.warp(v, grid, grid) for k, v in today.structures.items()}, grid
        )
    today = with_gas(today, random)
    if "poor" in kind:
        # Other texture than the plan's, little contrast, few photons, and gas that moves.
        soft = blur((today.hu.abs() < 160).float(), grid, 2) > 0.9
        flat = torch.lerp(blur(today.hu.clamp(-110, 60), grid, 3), torch.tensor(10.0), random.uniform(0.3, 0.9))
        today = replace(today, hu=torch.where(soft, flat + 14 * smooth_noise(grid, 10, 1, random, CPU)[0], today.hu))
        imager = replace(imager, photons=random.uniform(1e4, 5e4), gas_motion_mm=random.uniform(5, 15))
    scan = Grid.centred((72, 200, 200), (2.05, 2.05, 2.5))
    scan = Grid.axial(scan.shape, scan.affine[:3, 3] + grid.centre_mm, scan.spacing_mm)
    return today, scan_cbct(today, scan, np.eye(4), random, imager)


def rows_of(plan_dir, bundle, days, seed):
    folder = Folder.read(plan_dir)
    plan = prepare_plan(folder.series(), folder.rtstruct(), load_protocols().values(), CPU)
    engines = {"plan-only": (), "hybrid": engine_of("deformable", [bundle], CPU).priors}
    planned, organs, centre = anatomy_of(plan)
    for number in range(days):
        kind = KINDS[number % len(KINDS)]
        today, scan = day_of(planned, organs, centre, kind, np.random.default_rng([seed, number, len(str(plan_dir))]))
        preprocessed = with_plan_as_guide(PreprocessedCbct.of(scan, CPU), plan.preprocessed, np.eye(4))
        start, seen = (
            Deformation.none(np.eye(4), preprocessed.grid.with_spacing(4), CPU),
            inside_field_of_view(scan.grid, CPU),
        )
        for engine, priors in engines.items():
            shapes = shapes_to_propagate(plan, priors)
            found = deform(plan, shapes, scan, preprocessed, start, priors)
            for name in filter(found.features.__contains__, organs):
                ours = (found.deformation.warp(shapes[name].occupancy, shapes[name].grid, scan.grid, 0) > 0.5) & seen
                truth = (resample(today.structures[name], today.grid, scan.grid, 0) > 0.5) & seen
                dice = float(2 * (ours & truth).sum() / (ours.sum() + truth.sum()))
                yield {
                    "engine": engine,
                    "kind": kind,
                    "day": number,
                    "organ": name,
                    "dice": dice,
                    **asdict(found.features[name]),
                }


def report(table, fit):
    for engine, own in table.groupby("engine"):
        fields = own[list(confidence.ConfidenceFeatures.__annotations__)].astype(object).where(own.notna(), None)
        features = [confidence.ConfidenceFeatures(**row) for row in fields.to_dict("records")]
        flagged = np.array([confidence.expected_iou(item) < confidence.LEAST_IOU for item in features])
        poor, good = own["dice"] < 0.8, own["dice"] > 0.9
        print(
            f"{engine}: mean Dice {own['dice'].mean():.3f}. Flagged: {flagged[poor].sum()} of {poor.sum()} below 0.80, "
            f"and {flagged[good].sum()} of {good.sum()} above 0.90."
        )
        if fit:
            terms = np.array([confidence.terms(item) for item in features])
            lowest = [-np.inf, *np.zeros(terms.shape[1] - 1)]  # a worse sign never raises the confidence
            print("  weights:", lsq_linear(terms, np.log(1.005 - own["dice"]), (lowest, np.inf)).x.round(2).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="a CSV file that the days are added to")
    parser.add_argument("--plan", nargs=2, type=Path, action="append", default=[], metavar=("PLAN_DIR", "BUNDLE"))
    parser.add_argument("--days", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fit", action="store_true", help="also print the weights that fit these days best")
    options = parser.parse_args()
    for plan_dir, bundle in options.plan:
        rows = pd.DataFrame(rows_of(plan_dir, bundle, options.days, options.seed))
        rows.to_csv(options.table, mode="a", header=not options.table.exists(), index=False)
    report(pd.read_csv(options.table), options.fit)


def trial(folder):
    plan = phantom(folder, case := Case()).parent / "plan"
    report(pd.DataFrame(rows_of(plan, patient_bundle(folder / "bundle", case.ct, case.rs), days=1, seed=0)), fit=True)


if __name__ == "__main__":
    main()
