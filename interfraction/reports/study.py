"""The study of Léger et al. is reported as one HTML page, with a CSV file for each table."""

from html import escape
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go
from plotly.colors import qualitative

from interfraction.qa.agreement import bland_altman
from interfraction.reports.figures import bland_altman_plot, blank_figure
from interfraction.reports.page import html_table, plots, write_csv, write_page
from interfraction.studies.tables import Study, volume_pairs

METRICS = {"dice": ("Dice", 3), "jaccard": ("Jaccard", 3), "smbd_mm": ("SMBD (mm)", 2)}


def write_study(study: Study, about: str, out: Path) -> None:
    """Write the U-Net study's page and tables into a folder. `about` describes its data and training."""
    for name in ("scores", "overlap", "volumes", "mixed_model", "tukey"):
        write_csv(getattr(study, name), out / f"{name}.csv")
    agreements = (
        bland_altman_plot(
            found.means_cc, found.differences, (found.bias, *(found.limits or ())), list(own["scan"]), "%"
        ).update_layout(title_text=escape(organ), yaxis_title_text="Predicted minus true (%)")
        for organ, own in volume_pairs(study.scores, study.fullest)
        for found in [bland_altman(own["volume_cc"], own["true_volume_cc"], True)]
    )
    missed = study.overlap.loc[study.overlap["not_found"] > 0, ["method", "organ", "not_found", "scans"]]
    sections = [
        f"<h1>Cross-domain training of a 3D U-Net</h1><p>{escape(about)}</p>",
        "<h2>Overlap and distance</h2><p>Mean ± standard deviation over the test scans of all folds.</p>",
        *(
            f"<h3>{title}</h3>{html_table(_means(study.overlap, metric, digits))}"
            for metric, (title, digits) in METRICS.items()
        ),
        f"<p>These organs were not found. They score 0 in overlap, and have no SMBD or volume.</p>{html_table(missed)}"
        * (not missed.empty),
        "<h2>Learning curves</h2>",
        plots(_learning_curve(str(organ), own) for organ, own in study.scores.groupby("organ", sort=False)),
        f"<h2>Volumes</h2><p>{escape(study.fullest)}: predicted minus true. p is of a t-test on the percentages.</p>",
        html_table(study.volumes),
        plots(agreements),
        "<h2>Do the methods differ?</h2><p>A mixed model of patients' means, with a random intercept for each.</p>",
        html_table(study.mixed_model),
        "<h2>Tukey's range test on Dice</h2><p>The difference is first minus second.</p>",
        *(
            f"<details><summary>{escape(organ)}</summary>{html_table(own.drop(columns='organ'))}</details>"
            for organ, own in (study.tukey.groupby("organ", sort=False) if len(study.tukey) else ())
        ),
    ]
    write_page("U-Net study", sections, out)


def _means(overlap: pd.DataFrame, metric: str, digits: int) -> pd.DataFrame:
    cells: dict[str, dict[str, str]] = {}
    for row in overlap.to_dict("records"):
        mean, spread = row[f"{metric}_mean"], row[f"{metric}_std"]
        words = "" if pd.isna(mean) else f"{mean:.{digits}f} ± {spread:.{digits}f}"
        cells.setdefault(row["method"], {"Method": row["method"], "Scans": row["scans"]})[row["organ"]] = words
    return pd.DataFrame(cells.values())


def _learning_curve(organ: str, scores: pd.DataFrame) -> go.Figure:
    figure, networks = blank_figure(organ, "CBCTs in the training set", "Mean Dice"), scores.dropna(subset="n_cbct")
    for (n_ct, pseudo), own in networks.groupby(["n_ct", "pseudo"]):
        means = own.groupby("n_cbct")["dice"].mean()
        name = f"{n_ct:.0f} CT{' + pseudo' if pseudo else ''}"
        figure.add_scatter(x=means.index, y=means, name=name, mode="lines+markers")
    ends = [networks["n_cbct"].min(), networks["n_cbct"].max()]
    for method, own in scores[scores["n_cbct"].isna()].groupby("method", sort=False):
        figure.add_scatter(x=ends, y=[own["dice"].mean()] * 2, name=method, mode="lines", line={"dash": "dot"})
    return figure.update_layout(height=420, colorway=qualitative.Safe)
