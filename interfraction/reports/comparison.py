"""The studies of Dai et al. are reported as one HTML page, with a CSV file for each table."""

from html import escape
from pathlib import Path

import numpy as np
import pandas as pd

from interfraction.reports.page import html_table, p_text, plots, write_csv, write_page
from interfraction.reports.profiles import profile_figure
from interfraction.studies.comparison import MethodComparison
from interfraction.studies.comparison_tables import METRICS, image_table, score_tracking, table_one

IMAGE_MEASURES = {
    "mae_hu": ("MAE (HU)", 1),
    "psnr_db": ("PSNR (dB)", 1),
    "ssim": ("SSIM", 3),
    "edge_shift_mm": ("Edge shift (mm)", 2),
    "invented_cc": ("Largest unlike piece (cc)", 1),
}
MOST_PROFILES = 4


def write_comparison(found: MethodComparison, about: str, out: Path) -> list[pd.DataFrame]:
    """Write the comparison's page and tables into a folder, and return its summary tables for printing."""
    sections, summaries = [f"<h1>Synthetic CT and contours</h1><p>{escape(about)}</p>"], []
    if found.scores:
        table, tracking = table_one(found.scores), score_tracking(found.scores)
        for name, content in {"scores": pd.DataFrame(found.scores), "table1": table, "mask_scores": tracking}.items():
            write_csv(content, out / f"{name}.csv")
        dice = table.pivot_table("dice_mean", "organ", "method", sort=False).map("{:.3f}".format)
        summaries.append(dice.reset_index().rename(columns={"organ": "Mean Dice"}))
        sections += [
            "<h2>Four methods</h2><p>Mean ± standard deviation over the test scans. p is of a paired t-test against "
            "the first method, on patients' means, and is not corrected for the number of tests. An organ that is not "
            "found has a DSC of 0 and no distances.</p>",
            html_table(_table_one_in_words(table)),
            "<h2>Mask score and true IoU</h2><p>Pearson's r. The bias is predicted minus true.</p>",
            html_table(tracking),
        ]
    sections.append("<h2>The synthetic CT</h2><p>Against the deformed planning CT, within the imaged body.")
    sections.append(f" {len(found.unregistered)} test scans did not register." * bool(found.unregistered) + "</p>")
    if found.images:
        table = image_table(found.images)
        write_csv(pd.DataFrame(found.images), out / "images.csv")
        words = {title: _spread(table, measure, digits) for measure, (title, digits) in IMAGE_MEASURES.items()}
        summaries.append(pd.DataFrame({"Image": table["image"], "Scans": table["scans"], **words}))
        sections.append(html_table(summaries[-1]))
    for shown in found.slices[:MOST_PROFILES]:
        figure = profile_figure({name: np.array(hu) for name, hu in shown["planes"].items()}, shown["pixel_mm"])
        sections += [f"<h3>HU profiles: fold {shown['fold']}, scan {shown['scan']}</h3>", plots([figure], wide=True)]
    write_page("Synthetic CT and contours", sections, out)
    return summaries


def _spread(table: pd.DataFrame, measure: str, digits: int) -> list[str]:
    pairs = zip(table[f"{measure}_mean"], table[f"{measure}_std"], strict=True)
    return [" ± ".join(f"{value:.{digits}f}" for value in pair if pd.notna(value)) for pair in pairs]


def _table_one_in_words(table: pd.DataFrame) -> pd.DataFrame:
    columns = {"Organ": table["organ"].mask(table["organ"].duplicated(), ""), "Method": table["method"]}
    for metric, title in METRICS.items():
        columns[title] = _spread(table, metric, 3 if metric == "dice" else 2)
        columns[f"p, {title.split()[0]}"] = table[f"{metric}_p"].map(p_text)
    return pd.DataFrame(columns | {"Not found": table["not_found"]})
