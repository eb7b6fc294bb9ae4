"""What a cycleGAN does to unseen generated CBCTs, whose true CT is known, and to the real pancreas CBCT."""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

from benchmarks.endurance import phantom
from interfraction.formats.dicom.files import read_file
from interfraction.formats.dicom.rtstruct import read_rtstruct
from interfraction.formats.folders import Folder
from interfraction.formats.nifti import read_nifti
from interfraction.imaging.body import normalised, tissue_hu
from interfraction.imaging.field_of_view import find_field_of_view
from interfraction.imaging.raster import mask_of
from interfraction.imaging.resample import regrid, tensor
from interfraction.pipeline import stages
from interfraction.pipeline.engines import engine_of
from interfraction.pipeline.plan import prepare_plan
from interfraction.protocols import load_protocols
from interfraction.qa.image_quality import Edges, image_metrics
from tests.kit.reference import unpacked
from tests.kit.stand_ins import cyclegan_bundle

CPU = torch.device("cpu")


def generated(day, synthesiser):
    cbct, truth = Folder.read(day / "cbct").series().volume, read_nifti(day / "truth_ct.nii.gz").array
    grid, field, started = cbct.grid, find_field_of_view(cbct), time.perf_counter()
    made = synthesiser.synthesise(cbct, field).array
    seconds, hu = time.perf_counter() - started, tensor(cbct.array, CPU)
    seen = field.depth_mm(grid, CPU) > 2
    body = np.stack([ndimage.binary_fill_holes(plane) for plane in truth > -400]) & seen.numpy()
    images = cbct.array, normalised(hu, tissue_hu(hu)).numpy(), made
    scores = [value for image in images for value in vars(image_metrics(image, truth, body)).values()]
    # Along the normals of each organ's true surface, wherever the CBCT shows an edge there.
    shifts, visible = {}, Edges.of(hu, grid, seen, 5, 10**8).points_mm
    is_edge = torch.zeros(grid.shape, dtype=torch.bool)
    is_edge[*torch.as_tensor(np.rint(grid.to_index(visible.T))).long().T.flip(0)] = True
    for organ in read_rtstruct(read_file(day / "truth.dcm")).structures.contoured:
        mask = mask_of(organ, grid).on(grid)
        surface = torch.as_tensor(mask & ~ndimage.binary_erosion(mask)) & is_edge
        edges = Edges.of(tensor(mask, CPU), grid, surface, 0.05)
        shifts[organ.name] = float(edges.shifts_mm(hu, tensor(made, CPU), grid)[0].abs().mean())
    return scores, shifts, seconds


def real(day, engine):
    folder = Folder.read(day.parent / "plan")
    plan = prepare_plan(folder.series(), folder.rtstruct(), load_protocols().values(), CPU)
    aligned = stages.align(plan, Folder.read(day / "cbct").series(), engine=engine)
    synthetic, preprocessed = stages.synthesise(aligned), aligned.preprocessed
    assert synthetic.learnt
    planned, body = (
        regrid(stages.plan_guided_ct(aligned), preprocessed.grid, CPU),
        preprocessed.body & (preprocessed.depth_mm > 12),
    )
    soft = body & (planned > -150) & (planned < 150)
    scan = regrid(aligned.cbct.volume, preprocessed.grid, CPU)
    images = {
        "CBCT": scan,
        "Levelled CBCT": normalised(scan, preprocessed.tissue_hu),
        "Synthetic CT": regrid(synthetic.learnt, preprocessed.grid, CPU),
    }
    print("The real pancreas CBCT, against the deformed planning CT:")
    for name, hu in images.items():
        found = image_metrics(hu.numpy(), planned.numpy(), body.numpy())
        print(f"  {name}: {found}; soft tissue reads {(hu - planned)[soft].median():+.0f} HU")
    print(f"  {synthetic.fidelity}; findings: {[finding.code for finding in synthetic.findings]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--unseen", type=Path, required=True, help="the output of `simulate`, with another seed")
    options = parser.parse_args()
    engine = engine_of("deformable", [options.bundle], CPU)
    if not engine.synthesiser:
        parser.error("the bundle is not a cycleGAN")
    days = sorted(options.unseen.glob("*/fx*"))
    scores, shifts, seconds = zip(*(generated(day, engine.synthesiser) for day in days), strict=True)
    print(f"{len(days)} simulated scans, {np.median(seconds):.2f} s each. MAE, PSNR and SSIM against the true CT:")
    for name, row in zip(("CBCT", "Levelled CBCT", "Synthetic CT"), np.mean(scores, 0).reshape(3, 3), strict=True):
        print(f"  {name}: {row[0]:.1f}, {row[1]:.1f}, {row[2]:.3f}")
    print(f"  Error left, scan by scan: {' '.join(f'{row[6] / row[0]:.0%}' for row in scores)}")
    print(
        "Mean shift of each organ's edge (mm):",
        {name: round(np.mean([s[name] for s in shifts]).item(), 2) for name in shifts[0]},
    )
    if engine.synthesiser.site == "pancreas" and (day := unpacked("pancreas/fx1")):
        real(day, engine)


def trial(folder):
    engine = engine_of("deformable", [cyclegan_bundle(folder / "bundle")], CPU)
    real(phantom(folder), engine)


if __name__ == "__main__":
    main()
