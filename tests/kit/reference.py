"""Public patient data and an independent scorer, kept outside the repository: see docs/testing.md."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import platformdirs

FOLDER = Path(os.environ.get("INTERFRACTION_REFERENCE", Path(__file__).parents[3] / "shared"))
PELVIC_DAYS = ("pelvis-a/fx1", "pelvis-a/fx2", "pelvis-a/fx3", "pelvis-b/fx1", "pelvis-b/fx2")


def unpacked(name):
    """A folder from the reference archives, or None if they are absent."""
    archive = FOLDER / "data" / f"{name.split('/')[0]}.tar.xz"
    if not archive.exists():
        return None
    cache = platformdirs.user_cache_path("interfraction") / f"{archive.name}-{archive.stat().st_size}"
    if not (cache / "complete").exists():
        with tarfile.open(archive) as tar:
            tar.extractall(cache, filter="data")
        (cache / "complete").touch()
    return cache / name


def tool(name, *arguments):
    command = [sys.executable, FOLDER / "tools" / name, *arguments]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def against_plan(day, sct):
    """A synthetic CT against the planning CT of the same frame, from the middle of the field to beyond its rim."""
    import torch
    from scipy import ndimage
    from skimage.morphology import convex_hull_image

    from interfraction.formats.folders import Folder
    from interfraction.imaging.body import body_of
    from interfraction.imaging.field_of_view import find_field_of_view
    from interfraction.imaging.resample import regrid

    cbct, made, planned = (Folder.read(path).series().volume for path in (day / "cbct", sct, day.parent / "plan"))
    grid, cpu = made.grid.with_spacing((2, 2, 3)), torch.device("cpu")
    ours, theirs = regrid(made, grid, cpu), regrid(planned, grid, cpu)
    depth_mm, body = find_field_of_view(cbct).depth_mm(grid, cpu), body_of(ours > -450, grid).numpy()
    shells = {"inside": (20, 500), "rim": (0, 20), "beyond": (-20, 0)}
    differences = {}
    for name, (low, high) in shells.items():
        # Fat and muscle apart, since the two scans are not aligned voxel by voxel.
        shell = (depth_mm > low) & (depth_mm <= high)
        for tissue, (least, most) in {"fat": (-200, -30), "muscle and organs": (-30, 150)}.items():
            a, b = (hu[shell & (hu > least) & (hu < most)].median() for hu in (ours, theirs))
            differences[f"{name}, {tissue}"] = round(float(a - b), 1)
    dents = [ndimage.distance_transform_edt(~plane, 2)[convex_hull_image(plane)].max() for plane in body[5:-5]]
    return {"soft tissue by depth (HU)": differences, "deepest dent in the outline (mm)": round(float(max(dents)), 1)}
