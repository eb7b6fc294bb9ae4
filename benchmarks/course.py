"""What reviewing the first three of ten generated fractions does for the other seven, by the independent scorer."""

import argparse
import json
import subprocess
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import torch

from interfraction.formats.generated_course import GeneratedCourse
from interfraction.pipeline.engines import engine_of
from interfraction.pipeline.standalone import contour_folder
from interfraction.protocols import load_protocols
from tests.kit.programs import COMMAND
from tests.kit.reference import tool

ORGANS, CPU = ("Bladder", "Rectum", "Prostate"), torch.device("cpu")


def generate(folder, seed):
    """As in a clinic, the bladder is fuller at planning than on most days."""
    course = GeneratedCourse("pelvis", "SIM-course", seed, datetime(2025, 1, 6), folder)
    random = np.random.default_rng(seed)
    for k in range(1, 11):
        fillings = {
            "Bladder": float(np.exp(random.normal(-0.6, 0.3))),
            "Rectum": float(np.exp(random.normal(-0.2, 0.25))),
        }
        course.day(f"fx{k}", datetime(2025, 1, 12) + timedelta(days=k), fillings, weight_mm=-0.3 * k)
        (folder / f"fx{k}/scoring.json").write_text(json.dumps({"organs": {name: name for name in ORGANS}}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="receives the course and its models; what is there is used again")
    parser.add_argument("--steps", type=int, default=3000, help="for the first model; an update takes a third")
    parser.add_argument("--seed", type=int, default=5)
    options = parser.parse_args()
    folder, first = options.folder, options.folder / "first"
    if not (folder / "fx10").exists():
        generate(folder, options.seed)
    reviews = [word for k in (1, 2, 3) for word in ("--reviewed", folder / f"fx{k}")]
    update = ["--steps", options.steps // 3, "--start", first, "--seed", 1]
    # The control trains as long as the update, on no review.
    for name, more in {"first": ["--steps", options.steps], "control": update, "reviewed": update + reviews}.items():
        if not (folder / name).exists():
            subprocess.run(
                [*COMMAND, *map(str, ("personalise", folder / "plan", "--out", folder / name, *more))], check=True
            )
    dice = {}
    for name in ("plan-only", "control", "reviewed"):
        engine, rows = engine_of("deformable", [folder / name] * (name != "plan-only"), CPU), []
        for day in (folder / f"fx{k}" for k in range(4, 11)):
            contour_folder(day / "cbct", folder / "plan", folder / "out", load_protocols().values(), CPU, engine=engine)
            rows.append([score["dice"] for score in tool("score.py", day, folder / "out/RS.dcm").values()])
        dice[name] = np.array(rows)
        print(
            f"{name}: mean Dice of {', '.join(ORGANS)} on days 4 to 10 (simulated): {dice[name].mean(0).round(4)}",
            flush=True,
        )
    gains = (dice["reviewed"] - dice["control"]).mean(1)
    print(f"Reviewed less control, day by day: {gains.round(4)}; mean {gains.mean():.4f}")


if __name__ == "__main__":
    main()
