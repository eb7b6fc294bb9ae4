"""One fraction from DICOM in to DICOM out in a warm process, beside elastix's registration alone."""

import argparse
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch

from benchmarks.endurance import phantom
from interfraction.imaging.device import pick_device
from interfraction.pipeline.engines import Engine, engine_of
from interfraction.pipeline.stages import PLAN_ONLY
from interfraction.pipeline.standalone import STEPS, contour_folder
from interfraction.protocols import load_protocols
from tests.kit.reference import PELVIC_DAYS, against_plan, tool, unpacked


def time_steps(day: Path, out: Path, device: torch.device, engine: Engine = PLAN_ONLY) -> list[float]:
    """Nothing is kept between runs: each reads and prepares the plan again."""
    shutil.rmtree(out, ignore_errors=True)
    marks: list[float] = []

    def mark(_: str = "") -> None:
        if device.type == "cuda":
            torch.cuda.synchronize()
        marks.append(time.perf_counter())

    contour_folder(
        day / "cbct", day.parent / "plan", out, load_protocols().values(), device, announce=mark, engine=engine
    )
    mark()
    return np.diff(marks).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="only time, and keep each day's contours here to be scored elsewhere")
    parser.add_argument("--models", type=Path, help="also time the hybrid engine, with those of benchmarks.personal")
    options = parser.parse_args()
    device = pick_device(options.device)
    days = {name: day for name in ("pancreas/fx1", *PELVIC_DAYS) if (day := unpacked(name))}
    if not days:
        sys.exit("The reference data is absent; see docs/testing.md.")
    print(f"{device.type}, {torch.get_num_threads()} threads. Steps: {', '.join(STEPS)}. Pelvic days are simulated.")
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "out"
        time_steps(next(iter(days.values())), out, device)
        for name, day in days.items():
            if options.models:
                engine = engine_of("deformable", [options.models / day.parent.name], device)
                hybrid = median(sum(time_steps(day, out, device, engine)) for _ in range(options.repeats))
                print(f"{name}, hybrid: {hybrid:.2f} s")
            runs = [time_steps(day, out, device) for _ in range(options.repeats)]
            seconds = median(map(sum, runs))
            print(
                f"{name}: {seconds:.2f} s ({' + '.join(f'{step:.2f}' for step in np.median(runs, axis=0))})", flush=True
            )
            if options.keep:
                shutil.copy(out / "RS.dcm", options.keep / f"{name.replace('/', '-')}.dcm")
                continue
            sct = ("--sct", out / "sct") if (day / "truth_ct.nii.gz").exists() else ()
            elastix = tool("peers.py", day, "elastix")["elastix"]
            print(f"  ours: {tool('score.py', day, out / 'RS.dcm', *sct)}\n  elastix: {elastix}")
            if not sct:
                print(f"  synthetic CT against the plan: {against_plan(day, out / 'sct')}")
            print(f"  our time over elastix's: {seconds / elastix['seconds']:.2f}", flush=True)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB")
    if device.type == "cuda":
        print(f"Peak GPU memory on {torch.cuda.get_device_name()}: {torch.cuda.max_memory_allocated() / 1e9:.2f} GB")


def trial(folder):
    assert len(time_steps(phantom(folder), folder / "out", pick_device())) == len(STEPS)


if __name__ == "__main__":
    main()
