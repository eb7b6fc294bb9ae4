"""How well the flag for a doubtful contour works, on simulated days of some plans, many of them made to fail."""

import argparse
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.endurance import phantom
from interfraction.formats.folders import Folder
from interfraction.imaging.body import body_of
from interfraction.imaging.deformation import Deformation
from interfraction.imaging.grid import AIR_HU, Grid
from interfraction.imaging.resample import blur, lattice, resample, tensor
from interfraction.pipeline.plan import prepare_plan
from interfraction.protocols import load_protocols
from interfraction.registration.checks import unfold
from interfraction.registration.correction import with_plan_as_guide
from interfraction.registration.deformable import Registration
from interfraction.registration.preprocessing import PreprocessedCbct
from interfraction.registration.uncertainty import uncertainty_of
from interfraction.segmentation.confidence import rate
from interfraction.segmentation.propagate import propagate
from interfraction.simulation.canvas import Anatomy, smooth_noise
from interfraction.simulation.days import FILLING_SPREADS, another_day, random_day, with_gas, with_other_contents
from interfraction.simulation.scanners import Imager, inside_field_of_view, scan_cbct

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


def rows_of(plan_dir, days, seed):
    folder = Folder.read(plan_dir)
    plan = prepare_plan(folder.series(), folder.rtstruct(), load_protocols().values(), CPU)
    planned, organs, centre = anatomy_of(plan)
    shapes = {matched.name: shape for matched, shape in plan.structures if matched.name in organs}
    for number in range(days):
        kind = KINDS[number % len(KINDS)]
        today, scan = day_of(planned, organs, centre, kind, np.random.default_rng([seed, number]))
        cbct, grid = with_plan_as_guide(PreprocessedCbct.of(scan, CPU), plan.preprocessed, np.eye(4)), scan.grid
        registration = Registration(cbct, plan.planned, Deformation.none(np.eye(4), cbct.grid.with_spacing(4), CPU))
        deformation = unfold(registration.finish(registration.rough(np.eye(4))))[0]
        uncertainty, seen = uncertainty_of(registration, deformation), inside_field_of_view(grid, CPU)
        planes_mm = grid.to_mm([(0, 0, k) for k in range(grid.shape[0])])
        for name, shape in shapes.items():
            truth, dice = (resample(today.structures[name], today.grid, grid, 0) > 0.5) & seen, {}
            for column, moved in (("dice", deformation), ("rigid_dice", deformation.rigid_part)):
                ours = (moved.warp(shape.occupancy, shape.grid, grid, 0) > 0.5) & seen
                dice[column] = float(2 * (ours & truth).sum() / (ours.sum() + truth.sum()))
            contour = propagate(shape, deformation, cbct.field_of_view, planes_mm).structure
            if rating := rate(contour, shape, deformation, uncertainty):
                yield {
                    "kind": kind,
                    "day": number,
                    "organ": name,
                    **dice,
                    **asdict(rating),
                    "flagged": bool(rating.doubts(name)),
                }


def report(table):
    flagged, poor, good = table.flagged | ~table.is_supported, table.dice < 0.8, table.dice > 0.9
    print(table.round(3).to_string(index=False))
    print(f"Mean Dice {table.dice.mean():.3f}; its rank correlation with the confidence is ", end="")
    print(f"{table.dice.corr(table.iou, 'spearman'):.2f}. Flagged: {flagged[poor].sum()} of {poor.sum()} below 0.80,")
    print(f"and {flagged[good].sum()} of {good.sum()} above 0.90. {(~table.is_supported).sum()} stay with the match.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plans", nargs="+", type=Path, metavar="PLAN_DIR")
    parser.add_argument("--days", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    plans = enumerate(options.plans, options.seed)
    report(pd.DataFrame([row for seed, plan_dir in plans for row in rows_of(plan_dir, options.days, seed)]))


def trial(folder):
    report(pd.DataFrame(rows_of(phantom(folder).parent / "plan", days=1, seed=0)))


if __name__ == "__main__":
    main()
