"""Random courses against a model that is written apart from the product. `benchmarks.random_courses` runs 500."""

import pytest

from tests.kit.random_courses import disagreements, play


@pytest.mark.parametrize("seed", range(6))
def test_fractions_dose_and_verdicts_agree_with_the_model(clinic, seed):
    pairs = play(clinic, seed)
    assert pairs and disagreements(pairs) == []
