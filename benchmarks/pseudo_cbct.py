"""Pseudo-CBCTs of the pancreas patient's planning CT, beside that patient's real CBCT in the same field of view."""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy import ndimage

from interfraction.formats.folders import Folder
from interfraction.imaging.field_of_view import find_field_of_view
from interfraction.imaging.grid import AIR_HU, Array, Grid
from interfraction.imaging.resample import resample, tensor
from interfraction.simulation.canvas import Anatomy
from interfraction.simulation.scanners import Imager, scan_cbct
from tests.kit.reference import unpacked

CPU = torch.device("cpu")


def figures(scan: Array, ct: Array, radius: Array) -> dict[str, float]:
    """Over voxels that are well within soft tissue on the CT. Medians discount the gas and organs that have moved."""
    soft = ndimage.binary_erosion((ct > 0) & (ct < 150), np.ones((1, 5, 5))) & (radius < 0.9)
    error, grain = scan - ct, scan - ndimage.gaussian_filter(scan, (0, 3, 3))
    return {
        "soft tissue less CT": np.median(error[soft]),
        "middle less edge": np.median(error[soft & (radius < 0.4)]) - np.median(error[soft & (radius > 0.7)]),
        "noise": 1.48 * np.median(np.abs(grain[soft])),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path, help="write the CT, the real scan and two simulated ones side by side")
    picture, course = parser.parse_args().picture, unpacked("pancreas")
    if course is None:
        sys.exit("The reference data is absent; see docs/testing.md.")
    ct, real = (Folder.read(course / name).series().volume for name in ("plan", "fx1/cbct"))
    field, spacing = find_field_of_view(real), real.grid.spacing_mm
    side = round(2 * field.radii_mm.max() / spacing[0])
    start = np.rint([*field.centre_mm / spacing[:2] - side / 2, np.flatnonzero(field.radii_mm).mean() - 12])
    grid: Grid = real.grid.window(start, start + np.array((side, side, 24)))
    anatomy, middle = Anatomy(tensor(ct.array, CPU), {}, ct.grid), slice(6, 18)
    planned = resample(anatomy.hu, ct.grid, grid, AIR_HU).numpy()[middle]
    radius = np.hypot(*(np.indices((side, side)) - side / 2)) / (side / 2)
    scans = {"real": [real.on(grid, AIR_HU)]}
    for name, strong in (("mild", False), ("strong", True)):
        randoms = map(np.random.default_rng, range(4))
        scans[name] = [scan_cbct(anatomy, grid, np.eye(4), r, Imager.draw(r, strong)).array for r in randoms]
    for name, some in scans.items():
        found = [figures(scan[middle].astype(float), planned, radius) for scan in some]
        print(name, {key: sorted(round(float(item[key])) for item in found) for key in found[0]})
    if picture:
        planes = [planned[6], *(some[0][12] for some in scans.values())]
        row = np.hstack([plane - np.median(plane[radius < 0.5]) for plane in planes])
        Image.fromarray(np.interp(row, (-300, 300), (0, 255)).astype(np.uint8)).save(picture)


if __name__ == "__main__":
    main()
