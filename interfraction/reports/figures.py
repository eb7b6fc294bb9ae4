"""Trends and Bland-Altman plots. Plotly reads tags in text, so every label is escaped."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from html import escape

import plotly.graph_objects as go

from interfraction.protocols import Organ
from interfraction.qa.agreement import Agreement

BLUE, GREY, AMBER, RED = "#1f6feb", "#6b7280", "#d97706", "#dc2626"


@dataclass(frozen=True)
class TrendPoint:
    day: int
    acquired_at: datetime
    volume_cc: float | None
    planned_volume_cc: float
    truncated: bool
    change: str | None = None  # what is new from this day on, such as a replan


def volume_trend(organ: str, points: Sequence[TrendPoint], levels: Organ) -> go.Figure:
    """An organ's volume by day against the plan. A truncated day is shown apart from the line, as a lower bound."""
    figure, days = blank_figure(organ, "Scan day", "Volume (cc)"), [point.day for point in points]

    def level(factor: float, name: str, colour: str, dash: str, in_legend: bool = True) -> None:
        x = [day + side for day in days for side in (-0.5, 0.5)]
        y = [point.planned_volume_cc * factor for point in points for _ in range(2)]
        line = {"color": colour, "dash": dash, "width": 1.5}
        figure.add_scatter(x=x, y=y, name=name, mode="lines", line=line, hoverinfo="y", showlegend=in_legend)

    level(1, "Plan", GREY, "solid")
    sides = [
        (sign, limits) for sign, limits in ((-1, levels.volume_loss_percent), (1, levels.volume_gain_percent)) if limits
    ]
    for sign, (warning, action) in sides:
        level(1 + sign * warning / 100, "Warning", AMBER, "dot", sign == sides[0][0])
        level(1 + sign * action / 100, "Action", RED, "dash", sign == sides[0][0])
    for truncated, name, mode, symbol in (
        (False, "Scan", "lines+markers", "circle"),
        (True, "Truncated: at least", "markers", "triangle-up-open"),
    ):
        if any(point.truncated == truncated for point in points):
            figure.add_scatter(
                x=days,
                y=[point.volume_cc if point.truncated == truncated else None for point in points],
                text=[f"{point.acquired_at:%d %b %Y}" for point in points],
                name=name,
                mode=mode,
                marker={"symbol": symbol, "size": 9, "color": BLUE},
                hovertemplate="%{text}: %{y:.1f} cc<extra></extra>",
            )
    for point in points:
        if point.change:
            figure.add_vline(point.day - 0.5, line_dash="dot", line_color=GREY, annotation_text=escape(point.change))
    highest = max(max(point.volume_cc or 0, point.planned_volume_cc * 1.5) for point in points)
    figure.update_xaxes(dtick=max(len(days) // 10, 1), tick0=1)
    return figure.update_yaxes(range=[0, highest * 1.1])


def bland_altman_plot(agreement: Agreement, labels: Sequence[str], unit: str) -> go.Figure:
    figure = blank_figure(f"In {unit}", "Mean of the two volumes (cc)", f"Automatic minus reviewed ({unit})")
    figure.add_scatter(
        x=agreement.means_cc,
        y=agreement.differences,
        text=[escape(label) for label in labels],
        mode="markers",
        marker={"size": 9, "color": BLUE},
        hovertemplate="%{text}: %{y:.1f}<extra></extra>",
        showlegend=False,
    )
    limits = zip(("Lower limit", "Upper limit"), agreement.limits or (), strict=False)
    for name, value, dash in (("Bias", agreement.bias, "solid"), *((name, value, "dash") for name, value in limits)):
        figure.add_hline(
            value,
            line_dash=dash,
            line_color=GREY,
            line_width=1.5,
            annotation_text=f"{name} {value:+.1f}",
            annotation_position="right",
        )
    reach = 1.3 * max(map(abs, (*agreement.differences, *(agreement.limits or ()), 1)))
    return figure.update_yaxes(range=[-reach, reach]).update_layout(margin_r=110)


def blank_figure(title: str, across: str, up: str) -> go.Figure:
    layout = {
        "title": {"text": escape(title)},
        "xaxis": {"title": {"text": across}},
        "yaxis": {"title": {"text": up}},
        "height": 330,
        "margin": {"l": 10, "r": 10, "t": 40, "b": 10},
        "legend": {"orientation": "h", "yanchor": "top", "y": -0.25, "x": 0},
    }
    return go.Figure(layout=layout)
