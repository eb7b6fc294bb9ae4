"""A comparison's scores as the tables of Dai et al."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from interfraction.qa.statistics import paired_p_value

METRICS = {"dice": "DSC", "hd95_mm": "HD95 (mm)", "msd_mm": "MSD (mm)", "rms_mm": "RMS (mm)"}
ALL_ORGANS = "Mean of the organs"


def table_one(rows: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """Tabulate each metric's mean and deviation by organ and method, with p against the first method.

    A patient's scans are averaged before the paired t-test, since they share anatomy.
    """
    scores = pd.DataFrame(rows).astype(dict.fromkeys(METRICS, float))
    means = scores.groupby(["method", "patient", "scan"], sort=False)[list(METRICS)].mean().reset_index()
    first, table = scores["method"].iloc[0], []
    for organ, own in (*scores.groupby("organ", sort=False), (ALL_ORGANS, means)):
        patients = own.groupby(["method", "patient"])[list(METRICS)].mean()
        for method, its in own.groupby("method", sort=False):
            row = {"organ": organ, "method": method, "scans": len(its), "not_found": int(its["msd_mm"].isna().sum())}
            for metric in METRICS:
                p_value = None if method == first else paired_p_value(patients[metric][first], patients[metric][method])
                figures = {"mean": its[metric].mean(), "std": its[metric].std(), "p": p_value}
                row |= {f"{metric}_{kind}": value for kind, value in figures.items()}
            table.append(row)
    return pd.DataFrame(table)


def score_tracking(rows: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """Tabulate how closely each method's predicted IoU follows the true one, overall and within organs."""
    scores, table = pd.DataFrame(rows).dropna(subset="confidence"), []
    for method, own in scores.groupby("method", sort=False):
        both = own[["confidence", "jaccard"]].astype(float)
        within = both - both.groupby(own["organ"]).transform("mean")
        with np.errstate(invalid="ignore"):
            r, r_within = (pairs["confidence"].corr(pairs["jaccard"], min_periods=3) for pairs in (both, within))
        bias = (both["confidence"] - both["jaccard"]).mean()
        table.append({"method": method, "contours": len(own), "r": r, "r_within_organs": r_within, "bias": bias})
    return pd.DataFrame(table)


def image_table(rows: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """Tabulate the mean and deviation of each image metric over the test pairs, for each kind of image."""
    grouped = pd.DataFrame(rows).drop(columns=["fold", "patient", "scan"]).groupby("image", sort=False)
    table = grouped.agg(["mean", "std"])
    table.columns = [f"{measure}_{kind}" for measure, kind in table.columns]
    return table.assign(scans=grouped.size()).reset_index()
