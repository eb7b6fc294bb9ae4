import numpy as np
import pytest
from scipy import stats

from interfraction.qa.agreement import bland_altman
from interfraction.qa.repeated_agreement import repeated_agreement


def test_with_one_scan_a_patient_it_is_the_plain_analysis():
    reviewed, differences = np.full(12, 100.0), np.random.default_rng(0).normal(3, 8, 12)
    found = repeated_agreement(reviewed + differences, reviewed, range(12))
    assert [limit.value for limit in found.limits] == pytest.approx(
        bland_altman(reviewed + differences, reviewed).limits
    )
    assert found.bias.interval == pytest.approx(stats.ttest_1samp(differences, 0).confidence_interval())


def test_the_intervals_hold_the_truth_95_times_in_100_where_patients_differ():
    random, patients = np.random.default_rng(1), np.repeat(np.arange(10), np.arange(1, 30, 3))
    truths, hits = (2, 2 - 1.96 * 5, 2 + 1.96 * 5), []
    for _ in range(1000):
        differences = 2 + random.normal(0, 4, 10)[patients] + random.normal(0, 3, len(patients))
        found = repeated_agreement(100 + differences, np.full(len(patients), 100), patients)
        estimates = zip((found.bias, *found.limits), truths, strict=True)
        hits.append([item.interval[0] < truth < item.interval[1] for item, truth in estimates])
    assert np.mean(hits, axis=0) == pytest.approx([0.95] * 3, abs=0.025)


def test_one_patient_gives_limits_and_no_intervals():
    found = repeated_agreement([110, 190, 330], [100, 200, 300], ["A"] * 3)
    assert (found.limits[1].value, found.limits[1].interval, found.bias.interval) == (pytest.approx(49.2), None, None)
