"""The acceptance test of a candidate model: it must be shown no worse on every measure, and better on one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

ALPHA = 0.05  # one-sided
WORTHWHILE = 0.25  # of a measure's margin: the least mean gain that counts as better


@dataclass(frozen=True)
class Gain:
    """A gain is the candidate's score less that of the engine in use, on one scan. More is better."""

    patient: str
    measure: str
    gain: float
    is_fair: bool = True  # a contour accepted unchanged is not: it favours the engine that drew it


@dataclass(frozen=True)
class JudgedMeasure:
    """This is the outcome of the non-inferiority test on one measure."""

    measure: str
    patients: int
    fair: bool  # it rests on fair scans alone
    mean_gain: float | None
    lower_bound: float | None  # of the mean gain, at 95%
    margin: float
    outcome: str  # better, not inferior, not shown, or too few


@dataclass(frozen=True)
class Acceptance:
    """This says whether a candidate passed its acceptance test, and why."""

    passed: bool
    reason: str
    measures: tuple[JudgedMeasure, ...]


def judge_candidate(
    gains: Sequence[Gain], margins: Mapping[str, float], required: Sequence[str], least_patients: int
) -> Acceptance:
    """Test a candidate's gains against each measure's margin. A patient counts once, by the mean of their scans.

    Where too few patients have fair scans, the others can show that a candidate is not inferior, since they count
    against it, but never that it is better. A measure beyond `required` may rest on too few, if it does not look worse.
    """
    table, measures = pd.DataFrame(map(vars, gains), columns=["patient", "measure", "gain", "is_fair"]), []
    for measure, margin in margins.items():
        own = table[table["measure"] == measure]
        fair = own[own["is_fair"].astype(bool)]
        is_fair = fair["patient"].nunique() >= least_patients
        means = (fair if is_fair else own).groupby("patient")["gain"].mean().to_numpy(float)
        mean = float(means.mean()) if len(means) else None
        lower = _lower_bound(means, ALPHA) if len(means) >= least_patients else None
        if lower is None or mean is None:
            outcome = "not shown" if measure in required or not (mean or 0) > -margin else "too few"
        elif not lower > -margin:
            outcome = "not shown"
        else:
            # Any one measure would do, so the risk of a false gain is shared out among them.
            is_better = is_fair and mean >= WORTHWHILE * margin and _lower_bound(means, ALPHA / len(margins)) > 0
            outcome = "better" if is_better else "not inferior"
        measures.append(JudgedMeasure(measure, len(means), is_fair, mean, lower, margin, outcome))
    failed, better = ([item.measure for item in measures if item.outcome == word] for word in ("not shown", "better"))
    if failed:
        return Acceptance(False, f"It is not shown to be as good on {', '.join(failed)}.", tuple(measures))
    if not better:
        return Acceptance(False, "It is not shown to be better on anything.", tuple(measures))
    return Acceptance(True, f"It is better on {', '.join(better)}, and not inferior on the rest.", tuple(measures))


def _lower_bound(values: np.ndarray, alpha: float) -> float:
    return float(values.mean() - stats.t.isf(alpha, len(values) - 1) * values.std(ddof=1) / np.sqrt(len(values)))
