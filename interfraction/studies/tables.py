"""A study's scores as the tables of Léger et al."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from interfraction.qa.agreement import bland_altman
from interfraction.qa.statistics import compare_methods

METRICS = ("dice", "jaccard", "smbd_mm")


@dataclass(frozen=True, eq=False)
class Study:
    """This holds the tables of a cross-validation of the U-Net."""

    scores: pd.DataFrame  # a row for each method, scan and organ
    overlap: pd.DataFrame  # the paper's Table 2
    volumes: pd.DataFrame  # its Table 3, for `fullest`
    mixed_model: pd.DataFrame
    tukey: pd.DataFrame
    fullest: str  # the network with the most training data, which is chosen before any score is seen


def summarise(rows: Sequence[dict[str, Any]]) -> Study:
    """Turn the rows of a cross-validation into the paper's tables and tests."""
    scores = pd.DataFrame(rows).astype(dict.fromkeys((*METRICS, "volume_cc"), float))
    grouped = scores.groupby(["method", "organ"], sort=False)
    overlap = grouped[list(METRICS)].agg(["mean", "std"])
    overlap.columns = [f"{metric}_{kind}" for metric, kind in overlap.columns]
    overlap["scans"], overlap["not_found"] = grouped.size(), grouped.size() - grouped["volume_cc"].count()
    fullest = scores.dropna(subset="n_cbct").sort_values(["n_cbct", "n_ct", "pseudo"])["method"].iloc[-1]
    effects, pairs = [], []
    for organ, own in scores.groupby("organ", sort=False):
        for metric in METRICS:
            if effect := compare_methods(own[["patient", "method", metric]].rename(columns={metric: "value"})):
                effects.append({"organ": organ, "metric": metric, "p_value": effect.p_value})
                pairs += [{"organ": organ, **asdict(pair)} for pair in effect.contrasts if metric == "dice"]
    volumes = pd.DataFrame([_volumes(str(organ), own) for organ, own in volume_pairs(scores, fullest)])
    return Study(scores, overlap.reset_index(), volumes, pd.DataFrame(effects), pd.DataFrame(pairs), fullest)


def volume_pairs(scores: pd.DataFrame, method: str) -> Any:
    """Group by organ the scans on which a method and the truth both have a volume."""
    usable = (scores["method"] == method) & scores["volume_cc"].notna() & (scores["true_volume_cc"] > 0)
    return scores[usable].groupby("organ", sort=False)


def _volumes(organ: str, pairs: pd.DataFrame) -> dict[str, Any]:
    ours, true = pairs["volume_cc"], pairs["true_volume_cc"]
    in_cc, in_percent = bland_altman(ours, true), bland_altman(ours, true, percent=True)
    return {
        "organ": organ,
        "true_mean_cc": true.mean(),
        "true_std_cc": true.std(),
        "predicted_mean_cc": ours.mean(),
        "predicted_std_cc": ours.std(),
        "bias_cc": in_cc.bias,
        "precision_cc": in_cc.precision,
        "bias_percent": in_percent.bias,
        "precision_percent": in_percent.precision,
        "p_value": in_percent.p_value,
    }
