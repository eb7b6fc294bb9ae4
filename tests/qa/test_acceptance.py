import numpy as np
import pytest
from scipy import stats

from interfraction.qa.acceptance import Gain, judge_candidate

NOISE = np.array([-0.004, 0.002, 0.0, 0.003, -0.001])


def gains(measure, values, is_fair=True, scans=1):
    return [Gain(f"P{k}", measure, float(value), is_fair) for k, value in enumerate(values) for _ in range(scans)]


def judged(*rows, required=("Bladder", "Rectum")):
    return judge_candidate([g for row in rows for g in row], {"Bladder": 0.02, "Rectum": 0.02}, required, 5)


@pytest.mark.parametrize(
    ("bladder", "rectum", "passed"),
    [
        (gains("Bladder", 0.03 + NOISE), gains("Rectum", NOISE), True),
        (gains("Bladder", NOISE), gains("Rectum", NOISE), False),
        (gains("Bladder", 0.002 + NOISE / 100), gains("Rectum", NOISE), False),
        (gains("Bladder", 0.3 + NOISE), gains("Rectum", NOISE - 0.025), False),
        (gains("Bladder", 0.03 + NOISE), gains("Rectum", 20 * NOISE), False),
        (gains("Bladder", 0.03 + NOISE[:4], scans=10), gains("Rectum", NOISE), False),
        (gains("Bladder", 0.03 + NOISE), [], False),
        (gains("Bladder", 0.03 + NOISE), gains("Rectum", NOISE, is_fair=False), True),
        (gains("Bladder", 0.03 + NOISE, is_fair=False), gains("Rectum", NOISE), False),
        (gains("Bladder", 0.03 + NOISE), gains("Rectum", NOISE) + gains("Rectum", NOISE - 0.2, False), True),
        (gains("Bladder", 0.03 + NOISE), gains("Rectum", NOISE * np.nan), False),
    ],
)
def test_a_candidate_must_be_shown_no_worse_anywhere_and_better_somewhere(bladder, rectum, passed):
    assert judged(bladder, rectum).passed is passed


def test_an_organ_that_it_does_not_learn_may_rest_on_few_patients_unless_it_looks_worse():
    bladder = gains("Bladder", 0.03 + NOISE)
    assert [judged(bladder, gains("Rectum", [gain]), required=["Bladder"]).passed for gain in (0, -0.05)] == [
        True,
        False,
    ]


def test_the_bound_is_students_however_many_scans_a_patient_has():
    expected = stats.ttest_1samp(0.03 + NOISE, 0, alternative="greater").confidence_interval(0.95).low
    assert judged(gains("Bladder", 0.03 + NOISE, scans=3)).measures[0].lower_bound == pytest.approx(expected)


def test_a_candidate_that_is_no_better_passes_less_than_one_time_in_twenty():
    random = np.random.default_rng(0)
    passed = [
        judged(*(gains(organ, random.normal(0, 0.012, 5)) for organ in ("Bladder", "Rectum"))).passed
        for _ in range(200)
    ]
    assert np.mean(passed) < 0.05
