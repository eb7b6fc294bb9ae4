"""Limits of agreement where patients give several scans each.

The model is that of Bland and Altman (2007) for a true value that varies, and the intervals of the limits are by the
method of variance estimates recovery (Zou, Stat Methods Med Res 2013).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from interfraction.imaging.grid import Array
from interfraction.qa.agreement import bland_altman

Z = 1.96


@dataclass(frozen=True)
class Estimate:
    """An estimate is a value with its confidence interval."""

    value: float
    interval: tuple[float, float] | None = None  # 95%; it takes two patients


@dataclass(frozen=True, eq=False)
class RepeatedAgreement:
    """In this agreement each patient weighs the same, however many scans they gave."""

    means_cc: Array
    differences: Array
    patients: int
    bias: Estimate
    precision: Estimate  # the mean absolute difference
    limits: tuple[Estimate, Estimate] | None


def repeated_agreement(
    automatic_cc: ArrayLike, reviewed_cc: ArrayLike, patients: ArrayLike, percent: bool = False
) -> RepeatedAgreement:
    """Return the agreement of paired volumes, where `patients` says whose scan each pair is from."""
    plain = bland_altman(automatic_cc, reviewed_cc, percent)
    _, whose, counts = np.unique(np.asarray(patients), return_inverse=True, return_counts=True)
    means, sizes = (np.bincount(whose, values) / counts for values in (plain.differences, np.abs(plain.differences)))
    bias, precision, limits = _mean(means), _mean(sizes), None
    if precision.interval:
        precision = Estimate(precision.value, (max(precision.interval[0], 0), precision.interval[1]))
    if bias.interval:
        parts = [(float(means.var(ddof=1)), len(counts) - 1)]
        if freedom := int(counts.sum()) - len(counts):
            within = float(((plain.differences - means[whose]) ** 2).sum()) / freedom
            parts.append(((1 - float(np.mean(1 / counts))) * within, freedom))
        limits = _limits(bias.value, bias.interval[1] - bias.value, parts)
    elif plain.limits:
        limits = Estimate(plain.limits[0]), Estimate(plain.limits[1])
    return RepeatedAgreement(plain.means_cc, plain.differences, len(counts), bias, precision, limits)


def _mean(values: Array) -> Estimate:
    mean, count = float(values.mean()), len(values)
    if count < 2:
        return Estimate(mean)
    reach = float(special.stdtrit(count - 1, 0.975) * values.std(ddof=1) / np.sqrt(count))
    return Estimate(mean, (mean - reach, mean + reach))


def _limits(bias: float, bias_reach: float, parts: list[tuple[float, int]]) -> tuple[Estimate, Estimate]:
    """`parts` are the variance's independent terms, each with its degrees of freedom."""
    variance = sum(part for part, _ in parts)
    below, above = (
        np.linalg.norm([part * (freedom / special.chdtri(freedom, tail) - 1) for part, freedom in parts])
        for tail in (0.025, 0.975)
    )
    spread = float(np.sqrt(variance))
    inward = float(np.hypot(bias_reach, Z * (spread - np.sqrt(max(variance - below, 0)))))
    outward = float(np.hypot(bias_reach, Z * (np.sqrt(variance + above) - spread)))
    lower, upper = bias - Z * spread, bias + Z * spread
    return Estimate(lower, (lower - outward, lower + inward)), Estimate(upper, (upper - inward, upper + outward))
