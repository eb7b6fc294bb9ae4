"""The reports share these plotly figures. Plotly reads tags in text, so every label is escaped."""

from collections.abc import Sequence
from html import escape

import plotly.graph_objects as go

from interfraction.imaging.grid import Array

BLUE, GREY, AMBER, RED = "#1f6feb", "#6b7280", "#d97706", "#dc2626"


def bland_altman_plot(
    means_cc: Array, differences: Array, lines: Sequence[float], labels: Sequence[str], unit: str
) -> go.Figure:
    """Plot differences against mean volumes. `lines` are the bias and, if there are any, the limits of agreement."""
    figure = blank_figure(f"In {unit}", "Mean of the two volumes (cc)", f"Automatic minus reviewed ({unit})")
    figure.add_scatter(
        x=means_cc,
        y=differences,
        text=[escape(label) for label in labels],
        mode="markers",
        marker={"size": 9, "color": BLUE},
        hovertemplate="%{text}: %{y:.1f}<extra></extra>",
        showlegend=False,
    )
    for name, value in zip(("Bias", "Lower limit", "Upper limit"), lines, strict=False):
        line = {"dash": "solid" if name == "Bias" else "dash", "color": GREY, "width": 1.5}
        figure.add_hline(value, line=line, annotation_text=f"{name} {value:+.1f}", annotation_position="right")
    reach = 1.3 * max(map(abs, (*differences, *lines, 1)))
    return figure.update_yaxes(range=[-reach, reach]).update_layout(margin_r=110)


def blank_figure(title: str, across: str, up: str) -> go.Figure:
    """Return an empty figure in the common layout, with its title and the titles of its axes."""
    figure = go.Figure().update_layout(title_text=escape(title), xaxis_title_text=across, yaxis_title_text=up)
    legend = {"orientation": "h", "yanchor": "top", "y": -0.25, "x": 0}
    return figure.update_layout(height=330, margin={"l": 10, "r": 10, "t": 40, "b": 10}, legend=legend)
