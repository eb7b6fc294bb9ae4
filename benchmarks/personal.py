"""The hybrid engine on the reference days, by the independent scorer. A missing model is trained."""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from interfraction.formats.dicom.files import read_file
from interfraction.formats.dicom.rtstruct import read_rtstruct
from interfraction.formats.folders import Folder
from interfraction.imaging.device import pick_device
from interfraction.pipeline.engines import engine_of
from interfraction.pipeline.standalone import contour_folder
from interfraction.protocols import load_protocols
from interfraction.qa.metrics import volume_and_centroid
from tests.kit.programs import COMMAND
from tests.kit.reference import PELVIC_DAYS, tool, unpacked

ORGANS = ("Bladder", "Rectum", "Prostate")


def volume_errors(day, report):
    names, grid = (
        json.loads((day / "scoring.json").read_text())["organs"],
        Folder.read(day / "cbct").series().volume.grid,
    )
    truth = {item.name: item for item in read_rtstruct(read_file(day / "truth.dcm")).structures.contoured}
    return [
        100 * (report["organs"][name]["volume_cc"] / volume_and_centroid(truth[names[name]], grid)[0] - 1)
        for name in ORGANS
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a folder with one bundle for each course")
    parser.add_argument("--steps", default="3000")
    options, device, dice, errors = parser.parse_args(), pick_device(), [], []
    for name in (*PELVIC_DAYS, "pancreas/fx1"):
        day = unpacked(name)
        if not (bundle := options.models / day.parent.name).exists():
            subprocess.run(
                [*COMMAND, "personalise", day.parent / "plan", "--steps", options.steps, "--out", bundle], check=True
            )
        with tempfile.TemporaryDirectory() as out:
            engine, started = engine_of("deformable", [bundle], device), time.perf_counter()
            report = contour_folder(
                day / "cbct", day.parent / "plan", Path(out), load_protocols().values(), device, engine=engine
            )
            seconds, sct = time.perf_counter() - started, ("--sct", f"{out}/sct") * (name in PELVIC_DAYS)
            scores = tool("score.py", day, f"{out}/RS.dcm", *sct)
        error_hu = scores.pop("sct_mae_hu", None)
        found = {
            organ: (score["dice"], round(report["organs"][organ]["confidence"], 2)) for organ, score in scores.items()
        }
        flagged = [finding["organ"] for finding in report["findings"] if finding["code"] == "doubtful_contour"]
        print(f"{name}: {seconds:.1f} s. Dice and confidence {found}, flagged {flagged}, {error_hu} HU", flush=True)
        if name in PELVIC_DAYS:
            dice.append([scores[organ]["dice"] for organ in ORGANS])
            errors.append(volume_errors(day, report))
    print(f"{', '.join(ORGANS)}, simulated: mean Dice {np.mean(dice, 0).round(3)}, lowest {np.min(dice, 0).round(3)}")
    print(f"Mean absolute volume error (%): {np.abs(errors).mean(0).round(1)}, over all {np.abs(errors).mean():.1f}")


if __name__ == "__main__":
    main()
