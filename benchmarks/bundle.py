"""A bundle's Dice with no plan, by the independent scorer: on generated patients and on the pelvic reference days."""

import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean, median

import pandas as pd

from interfraction.imaging.device import pick_device
from interfraction.pipeline.engines import engine_of
from interfraction.pipeline.standalone import contour_by_model
from interfraction.protocols import load_protocols
from interfraction.studies.comparison_tables import score_tracking
from tests.kit.reference import PELVIC_DAYS, tool, unpacked


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument(
        "--unseen", type=Path, help="the output of `simulate`, with another seed than it was trained on"
    )
    parser.add_argument("--keep", type=Path, help="keep each day's contours here")
    options = parser.parse_args()
    engine, protocols = engine_of("deformable", [options.bundle], pick_device()), list(load_protocols().values())
    if not engine.segmenter:
        parser.error("the bundle is not a site's segmentation network")
    groups = {
        "Generated patients": sorted(options.unseen.glob("*/fx*")) if options.unseen else [],
        "Simulated days of real CTs": list(
            filter(None, map(unpacked, PELVIC_DAYS * (engine.segmenter.site == "pelvis")))
        ),
    }
    for title, days in ((title, days) for title, days in groups.items() if days):
        scores, seconds, ious = defaultdict(list), [], []
        for day in days:
            with tempfile.TemporaryDirectory() as scratch:
                out = options.keep / f"{day.parent.name}-{day.name}" if options.keep else Path(scratch)
                started = time.perf_counter()
                report = contour_by_model(day / "cbct", out, protocols, engine)
                seconds.append(time.perf_counter() - started)
                for organ, score in tool("score.py", day, out / "RS.dcm").items():
                    scores[organ].append(score["dice"])
                    if predicted := report["organs"][organ]["confidence"]:
                        ious.append((predicted, score["dice"] / (2 - score["dice"]), organ))
        print(f"{title}: {len(days)} scans, {median(seconds):.2f} s each from DICOM to DICOM")
        for organ, values in scores.items():
            print(f"  {organ}: {mean(values):.3f} ({' '.join(f'{value:.2f}' for value in values)})")
        print(f"  Mean: {mean(map(mean, scores.values())):.3f}", flush=True)
        if ious:
            table = pd.DataFrame(ious, columns=["confidence", "jaccard", "organ"]).assign(method=engine.name)
            print(score_tracking(table.to_dict("records")).to_string(index=False))


if __name__ == "__main__":
    main()
