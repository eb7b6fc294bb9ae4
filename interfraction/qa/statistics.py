"""Comparing methods that were scored on the same patients."""

import warnings
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.regression.mixed_linear_model import MixedLM


@dataclass(frozen=True)
class Contrast:
    """A contrast is the difference between the mean scores of two methods."""

    first: str
    second: str
    difference: float  # first minus second
    p_value: float  # by Tukey's range test, which allows for every pair being tested


@dataclass(frozen=True)
class MethodEffect:
    """This says whether the methods differ at all, and how each pair of them does."""

    p_value: float  # that all methods are alike
    contrasts: tuple[Contrast, ...]


def paired_p_value(first: "pd.Series[float]", second: "pd.Series[float]") -> float | None:
    """Return p of a two-sided paired t-test over the labels that both have, or None if there is no spread."""
    differences = (first - second).dropna()
    return float(stats.ttest_1samp(differences, 0).pvalue) if differences.std() > 1e-12 else None


def compare_methods(scores: pd.DataFrame) -> MethodEffect | None:
    """Fit a mixed model of `value`, with `method` fixed and a random intercept for each `patient`, if there are enough.

    Scans of one patient are averaged first: they share anatomy, so counting each would overstate the evidence.
    """
    means = scores.dropna().groupby(["patient", "method"], sort=False, observed=True)["value"].mean().reset_index()
    design = pd.get_dummies(means["method"].astype(str), dtype=float)
    methods, patients = list(design), means["patient"].nunique()
    freedom = len(means) - len(methods) - patients + 1
    if len(methods) < 2 or freedom < 1 or not means.groupby("method", observed=True)["value"].std().max() > 0:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it warns when patients do not differ, which is a sound fit too
        try:
            fit = MixedLM(means["value"].to_numpy(), design.to_numpy(), means["patient"].to_numpy()).fit(
                method="powell"
            )
        except np.linalg.LinAlgError:
            return None
    # From the fitted variances alone; the fit's own covariance fails where the patients' variance is zero.
    same = means["patient"].to_numpy()[:, None] == means["patient"].to_numpy()
    spread = float(np.asarray(fit.cov_re)[0, 0]) * same + fit.scale * np.eye(len(means))
    covariance = np.linalg.inv(design.to_numpy().T @ np.linalg.solve(spread, design.to_numpy()))
    unit, effects, contrasts = np.eye(len(methods)), np.asarray(fit.fe_params), []
    for a, b in combinations(range(len(methods)), 2):
        difference, error = effects[a] - effects[b], np.sqrt((unit[a] - unit[b]) @ covariance @ (unit[a] - unit[b]))
        p_value = stats.studentized_range.sf(np.sqrt(2) * abs(difference) / error, len(methods), freedom)
        contrasts.append(Contrast(methods[a], methods[b], float(difference), float(p_value)))
    steps = unit[1:] - unit[0]
    ratio = steps @ effects @ np.linalg.solve(steps @ covariance @ steps.T, steps @ effects) / len(steps)
    return MethodEffect(float(stats.f.sf(ratio, len(steps), freedom)), tuple(contrasts))
