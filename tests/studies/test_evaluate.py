import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.anova import AnovaRM

from interfraction.qa.statistics import compare_methods
from interfraction.studies.comparison_tables import METRICS, table_one
from tests.kit.cohort import write_patient
from tests.kit.programs import assert_refused, interfraction


def test_a_study_is_written_and_running_it_again_trains_nothing(tmp_path):
    for number in range(3):
        write_patient(tmp_path / "data", number)
    out = tmp_path / "study"
    evaluate = (
        "evaluate",
        "--site",
        "pelvis",
        "--data",
        tmp_path / "data",
        "--out",
        out,
        "--preset",
        "tiny",
        "--steps",
        3,
    )
    assert_refused(interfraction(*evaluate, "--n-cbct", "0,9"), "a fold has only 2")
    grid = ("--n-cbct", "0,2", "--n-ct", "1", "--no-pseudo")
    assert "Morphons" in interfraction(*evaluate, *grid).stdout
    scores = pd.read_csv(out / "scores.csv")
    assert scores.groupby("method").size().to_dict() == dict.fromkeys(
        ("U-Net (0 CBCT, 1 CT)", "U-Net (2 CBCT, 1 CT)", "Rigid (Mattes MI)", "Deformable (intensity)", "Morphons"), 9
    )
    bladder = scores[scores["organ"] == "Bladder"].groupby("method")["dice"].mean()
    radii = np.array([20, 21, 22]), np.array([24, 25, 26])
    assert bladder["Rigid (Mattes MI)"] == pytest.approx(
        np.mean(2 * radii[0] ** 3 / (radii[0] ** 3 + radii[1] ** 3)), abs=0.02
    )
    assert min(bladder["Morphons"], bladder["Deformable (intensity)"]) > 0.9
    assert pd.read_csv(out / "tukey.csv")["organ"].value_counts()["Bladder"] == 10
    made = {path: path.stat().st_mtime_ns for path in (*out.glob("models/*/*"), *out.glob("scores/*"))}
    (out / "report.html").unlink()
    assert interfraction(*evaluate, *grid).returncode == 0
    assert made == {path: path.stat().st_mtime_ns for path in made}
    assert "Learning curves" in (out / "report.html").read_text()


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


def test_the_four_methods_are_compared_and_no_tested_patient_trains_a_network(tmp_path):
    for number in range(3):
        write_patient(tmp_path / "data", number)
    out = tmp_path / "study"
    evaluate = (
        "evaluate",
        "--site",
        "pelvis",
        "--data",
        tmp_path / "data",
        "--out",
        out,
        "--preset",
        "tiny",
        "--steps",
        2,
    )
    assert "sCT + DA-FCN" in interfraction(*evaluate, "--study", "methods", "--first", 1).stdout
    manifests = [json.loads(path.read_text()) for path in out.glob("models/*/manifest.json")]
    assert sorted((m["kind"], m["data"]["patients"], bool(m["data"].get("synthesis"))) for m in manifests) == [
        ("cyclegan", 2, False),
        ("dafcn", 2, True),
        ("msrcnn", 2, False),
        ("msrcnn", 2, True),
        ("unet", 2, True),
    ]
    assert len(pd.read_csv(out / "table1.csv")) == 4 * (3 + 1)
    assert interfraction(*evaluate, "--study", "synthesis", "--leave-one-out").returncode == 0
    images = pd.read_csv(out / "images.csv")
    assert images.groupby("fold")["patient"].nunique().to_dict() == {1: 1, 2: 1, 3: 1}
    assert (len(list(out.glob("models/*"))), "HU profiles" in (out / "report.html").read_text()) == (7, True)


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
