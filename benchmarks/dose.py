"""DVH accuracy, and the dose of the day from our contours against that from the true ones."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.endurance import phantom
from interfraction.clinic.contouring import claims
from interfraction.clinic.contouring.run import FractionRun
from interfraction.clinic.dose_tracking.goals import rows_of
from interfraction.db import views
from interfraction.protocols import load_protocols
from tests.kit.clinic import Clinic
from tests.kit.dose_sets import against_eclipse, analytic_errors
from tests.kit.reference import PELVIC_DAYS, unpacked
from tests.kit.rows import all_rows

PRESCRIBED_GY = 60


def time_steps(clinic, day):
    clinic.take_files(day.parent / "plan", day / "cbct")
    claim, seconds = claims.claim_scan(clinic.database, 1), {}
    assert claim
    run = FractionRun(clinic.database, claim)
    for step in run.steps:
        start = time.perf_counter()
        assert run.attempt(step)
        seconds[step] = time.perf_counter() - start
    return seconds


def figures(clinic):
    with clinic.database.read() as session:
        result = views.all_scans(session)[0].result
        assert result and result.dose
        judged = rows_of(result.dose, load_protocols()["pelvis"])
        assert judged
        dvhs = {name: organ.today for name, organ in judged[0].organs.items() if organ.today}
        today = [dvhs["Prostate"].dose_to(95), dvhs["Bladder"].mean_gy, dvhs["Rectum"].mean_gy]
        return np.array(today), result.dose.depth_mm, result.outline_mm


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    errors = analytic_errors(unpacked("vendor/nelms"))
    print(f"Analytic set: {sum(abs(error) > 0.03 for error in errors)} of {len(errors)} values are over 3% off")
    for name, pair in against_eclipse(unpacked("vendor/eclipse-rando-prostate")).items():
        print("Against Eclipse, {}: mean {:+.2%}, D95 {:+.2%}".format(name, *pair))
    differences, noise = [], []
    for name in PELVIC_DAYS:
        with tempfile.TemporaryDirectory() as scratch:
            clinic, day = Clinic(Path(scratch)), unpacked(name)
            seconds = time_steps(clinic, day)
            ours, depth_mm, outline_mm = figures(clinic)
            clinic.take_files(day / "truth.dcm", reviewed_by="Truth")
            clinic.work()
            noise += all_rows(clinic)["organ_accuracies"]
            differences.append(100 * (ours - figures(clinic)[0]) / PRESCRIBED_GY)
            print(
                f"{name}: {differences[-1].round(2)}% of the prescription; dose took {seconds['dose']:.2f} s;", end=" "
            )
            print(f"depth {depth_mm:+.1f} mm, outline {outline_mm:+.0f} mm")
    print(f"Mean size (prostate D95, bladder mean, rectum mean): {np.abs(differences).mean(0).round(2)}%")
    for organ in sorted({row["organ"] for row in noise}):
        errors = [
            (abs(row["volume_cc"] / row["reviewed_volume_cc"] - 1), row["centroid_shift_mm"])
            for row in noise
            if row["organ"] == organ
        ]
        print("{}: largest errors of volume and centroid {:.1%}, {:.1f} mm".format(organ, *np.max(errors, axis=0)))


def trial(folder):
    time_steps(clinic := Clinic(folder / "home"), phantom(folder))
    figures(clinic)


if __name__ == "__main__":
    main()
