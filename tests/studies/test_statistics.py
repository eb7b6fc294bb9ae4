"""The studies' tests of significance, against scipy and statsmodels."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.anova import AnovaRM

from interfraction.qa.statistics import compare_methods
from interfraction.studies.comparison_tables import METRICS, table_one


def scores_of(effects, patients=12):
    random = np.random.default_rng(0)
    values = random.normal(0, 0.1, (patients, 1)) + effects + random.normal(0, 0.02, (patients, len(effects)))
    return values, pd.DataFrame(
        [(p, f"m{m}", value) for (p, m), value in np.ndenumerate(values)], columns=["patient", "method", "value"]
    )


def test_two_methods_compare_as_in_a_paired_t_test_however_many_scans_a_patient_has():
    values, scores = scores_of([0, 0.02])
    expected = stats.ttest_rel(*values.T).pvalue
    for repeats in (1, 5):
        effect = compare_methods(pd.concat([scores] * repeats))
        assert (effect.p_value, effect.contrasts[0].p_value) == pytest.approx((expected, expected), rel=0.02)


def test_several_methods_compare_as_in_a_repeated_measures_anova():
    _, scores = scores_of([0, 0, 0.03])
    effect, anova = compare_methods(scores), AnovaRM(scores, "value", "patient", ["method"]).fit().anova_table
    assert effect.p_value == pytest.approx(anova["Pr > F"].iloc[0], rel=0.02)
    assert [pair.p_value < 0.05 for pair in effect.contrasts] == [False, True, True]
    assert compare_methods(scores[scores["patient"] == 0]) is None


def test_table_one_tests_patients_means_in_pairs():
    values, scores = scores_of([0.8, 0.78])
    rows = [
        {"method": m, "patient": p, "scan": scan, "organ": "Liver", **dict.fromkeys(METRICS, value + scan / 100)}
        for p, m, value in scores.itertuples(index=False)
        for scan in (-1, 1)
    ]
    liver = table_one(rows).iloc[:2]
    assert list(liver["dice_mean"]) == pytest.approx(values.mean(0))
    assert liver["hd95_mm_p"].iloc[1] == pytest.approx(stats.ttest_rel(*values.T).pvalue)
