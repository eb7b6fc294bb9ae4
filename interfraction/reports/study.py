"""A study as one HTML page that needs no network, with a CSV file for each table."""

from collections.abc import Iterable
from html import escape
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go
from plotly.colors import qualitative
from plotly.offline import get_plotlyjs

from interfraction.qa.agreement import bland_altman
from interfraction.reports.figures import bland_altman_plot, blank_figure
from interfraction.studies.tables import Study, volume_pairs

STYLE = """body { font: 15px system-ui, sans-serif; max-width: 84rem; margin: 2rem auto; padding: 0 1rem; }
p { color: #4b5563; }
table { border-collapse: collapse; font-size: 0.88rem; }
tr { border-bottom: 1px solid #e5e7eb; }
th, td { padding: 0.25rem 0.6rem; text-align: left; white-space: nowrap; }
.wide { overflow-x: auto; }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(26rem, 1fr)); }"""
METRICS = {"dice": ("Dice", 3), "jaccard": ("Jaccard", 3), "smbd_mm": ("SMBD (mm)", 2)}


def write_study(study: Study, about: str, out: Path) -> Path:
    for name in ("scores", "overlap", "volumes", "mixed_model", "tukey"):
        getattr(study, name).map(_as_text).to_csv(out / f"{name}.csv", index=False)
    agreements = (
        bland_altman_plot(
            bland_altman(own["volume_cc"], own["true_volume_cc"], True), list(own["scan"]), "%"
        ).update_layout(title_text=escape(organ), yaxis_title_text="Predicted minus true (%)")
        for organ, own in volume_pairs(study.scores, study.fullest)
    )
    missed = study.overlap.loc[study.overlap["not_found"] > 0, ["method", "organ", "not_found", "scans"]]
    sections = [
        f"<h1>Cross-domain training of a 3D U-Net</h1><p>{escape(about)}</p>",
        "<h2>Overlap and distance</h2><p>Mean ± standard deviation over the test scans of all folds.</p>",
        *(
            f"<h3>{title}</h3>{_table(_means(study.overlap, metric, digits))}"
            for metric, (title, digits) in METRICS.items()
        ),
        f"<p>These organs were not found. They score 0 in overlap, and have no SMBD or volume.</p>{_table(missed)}"
        * (not missed.empty),
        "<h2>Learning curves</h2>",
        _plots(_learning_curve(str(organ), own) for organ, own in study.scores.groupby("organ", sort=False)),
        f"<h2>Volumes</h2><p>{escape(study.fullest)}: predicted minus true. p is of a t-test on the percentages.</p>",
        _table(study.volumes),
        _plots(agreements),
        "<h2>Do the methods differ?</h2><p>A mixed model of patients' means, with a random intercept for each.</p>",
        _table(study.mixed_model),
        "<h2>Tukey's range test on Dice</h2><p>The difference is first minus second.</p>",
        *(
            f"<details><summary>{escape(organ)}</summary>{_table(own.drop(columns='organ'))}</details>"
            for organ, own in (study.tukey.groupby("organ", sort=False) if len(study.tukey) else ())
        ),
    ]
    head = f'<meta charset="utf-8"><title>U-Net study</title><style>{STYLE}</style><script>{get_plotlyjs()}</script>'
    (out / "report.html").write_text(
        f"<!doctype html><html><head>{head}</head><body>{''.join(sections)}</body></html>", "utf-8"
    )
    return out / "report.html"


def _as_text(value: object) -> object:
    """A spreadsheet would run a name that begins like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@")) else value


def _table(table: pd.DataFrame) -> str:
    if table.empty:
        return "<p>There are too few scores for this.</p>"
    formats = {"p_value": lambda p: "" if pd.isna(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"}
    html = table.to_html(index=False, border=0, na_rep="", float_format="{:.3g}".format, formatters=formats)
    return f'<div class="wide">{html}</div>'


def _means(overlap: pd.DataFrame, metric: str, digits: int) -> pd.DataFrame:
    cells: dict[str, dict[str, str]] = {}
    for row in overlap.to_dict("records"):
        mean, spread = row[f"{metric}_mean"], row[f"{metric}_std"]
        words = "" if pd.isna(mean) else f"{mean:.{digits}f} ± {spread:.{digits}f}"
        cells.setdefault(row["method"], {"Method": row["method"], "Scans": row["scans"]})[row["organ"]] = words
    return pd.DataFrame(cells.values())


def _plots(figures: Iterable[go.Figure]) -> str:
    parts = (
        figure.to_html(full_html=False, include_plotlyjs=False, config={"displayModeBar": False}) for figure in figures
    )
    return f'<div class="plots">{"".join(parts)}</div>'


def _learning_curve(organ: str, scores: pd.DataFrame) -> go.Figure:
    figure, networks = blank_figure(organ, "CBCTs in the training set", "Mean Dice"), scores.dropna(subset="n_cbct")
    for (n_ct, pseudo), own in networks.groupby(["n_ct", "pseudo"]):
        means = own.groupby("n_cbct")["dice"].mean()
        figure.add_scatter(
            x=means.index, y=means, name=f"{n_ct:.0f} CT{' + pseudo' if pseudo else ''}", mode="lines+markers"
        )
    ends = [networks["n_cbct"].min(), networks["n_cbct"].max()]
    for method, own in scores[scores["n_cbct"].isna()].groupby("method", sort=False):
        figure.add_scatter(x=ends, y=[own["dice"].mean()] * 2, name=method, mode="lines", line={"dash": "dot"})
    return figure.update_layout(height=420, colorway=qualitative.Safe)
