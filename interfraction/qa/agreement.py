"""Bland-Altman agreement of automatic with reviewed volumes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from interfraction.errors import InputError
from interfraction.imaging.grid import Array


@dataclass(frozen=True, eq=False)
class Agreement:
    """Differences are automatic minus reviewed. Limits and p need two pairs, and p needs some spread."""

    means_cc: Array
    differences: Array
    bias: float
    precision: float  # the mean absolute difference
    limits: tuple[float, float] | None  # bias -+ 1.96 standard deviations
    p_value: float | None  # of the two-sided one-sample t-test that the bias is zero


def bland_altman(automatic_cc: ArrayLike, reviewed_cc: ArrayLike, percent: bool = False) -> Agreement:
    """Return the agreement of paired volumes, in cc or in percent of the reviewed volume."""
    automatic, reviewed = np.asarray(automatic_cc, float), np.asarray(reviewed_cc, float)
    if not automatic.size or automatic.shape != reviewed.shape or not np.isfinite([automatic, reviewed]).all():
        raise InputError("Bland-Altman analysis needs at least one pair of volumes, with both of each pair known.")
    if percent and (reviewed <= 0).any():
        raise InputError("A difference in percent needs a reviewed volume above zero.")
    differences = (automatic - reviewed) * (100 / reviewed if percent else 1)
    count, bias = len(differences), float(differences.mean())
    limits = p_value = None
    if count > 1:
        spread = float(differences.std(ddof=1))
        limits = bias - 1.96 * spread, bias + 1.96 * spread
        if spread > 1e-9:
            p_value = float(2 * special.stdtr(count - 1, -abs(bias) / spread * np.sqrt(count)))
    return Agreement((automatic + reviewed) / 2, differences, bias, float(np.abs(differences).mean()), limits, p_value)
