import numpy as np
import pytest
from scipy import stats

from interfraction.errors import InputError
from interfraction.protocols import Organ, Role
from interfraction.qa.action_levels import Measured, check_levels
from interfraction.qa.agreement import bland_altman
from interfraction.qa.findings import Severity


def test_differences_are_automatic_minus_reviewed():
    found = bland_altman([110, 190, 330], [100, 200, 300])
    assert (found.bias, found.precision) == pytest.approx((10, 50 / 3))
    assert found.limits == pytest.approx((10 - 39.2, 10 + 39.2))
    assert found.means_cc.tolist() == [105, 195, 315]


def test_percentages_are_of_the_reviewed_volume_and_p_agrees_with_scipy():
    reviewed = np.random.default_rng(0).uniform(50, 300, 12)
    percent = np.random.default_rng(1).normal(3, 8, 12)
    found = bland_altman(reviewed * (1 + percent / 100), reviewed, percent=True)
    assert found.differences == pytest.approx(percent)
    assert found.p_value == pytest.approx(stats.ttest_1samp(percent, 0).pvalue)


def test_one_pair_has_no_limits_and_none_is_refused():
    assert (bland_altman([5], [4]).limits, bland_altman([5], [4]).p_value) == (None, None)
    with pytest.raises(InputError):
        bland_altman([], [])


@pytest.mark.parametrize(
    ("volume_cc", "truncated", "expected"),
    [
        (90, False, {}),
        (60, False, {"volume_loss": Severity.WARNING}),
        (40, False, {"volume_loss": Severity.ACTION}),
        (40, True, {"truncated": Severity.NOTE}),
        (300, True, {"truncated": Severity.NOTE, "volume_gain": Severity.ACTION}),
        (None, True, {"not_contoured": Severity.WARNING}),
    ],
)
def test_a_cut_organ_can_grow_but_never_shrink(volume_cc, truncated, expected):
    levels = Organ(volume_loss_percent=(35, 50), volume_gain_percent=(75, 150))
    findings = check_levels(Measured("Bladder", Role.ORGAN, volume_cc, 100, truncated, None), levels)
    assert {finding.code: finding.severity for finding in findings} == expected
