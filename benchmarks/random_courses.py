"""Random courses against a model written apart from the product: fraction numbers, accumulated dose and verdicts.

python -m benchmarks.random_courses [--courses 500] [--first 0]
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.kit.clinic import Clinic
from tests.kit.random_courses import disagreements, play


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--courses", type=int, default=500)
    parser.add_argument("--first", type=int, default=0, help="The first seed.")
    options, pairs, wrong = parser.parse_args(), [], 0
    for seed in range(options.first, options.first + options.courses):
        with tempfile.TemporaryDirectory() as scratch:
            pairs += (found := play(clinic := Clinic(Path(scratch)), seed))
            clinic.database.engine.dispose()
        if differing := disagreements(found):
            wrong += 1
            print(f"Course {seed}: {differing}", flush=True)
    worst = max((abs(ours[1] / model[1] - 1) for ours, model in pairs), default=0)
    print(f"{options.courses - wrong} of {options.courses} courses agree, with {len(pairs)} scans.")
    print(
        f"The largest dose difference is {worst:.2%}. The model's verdicts: {Counter(model[2] for _, model in pairs)}"
    )
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
