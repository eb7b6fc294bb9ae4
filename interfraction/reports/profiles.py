"""Images of one slice are shown side by side with their HU profiles, as in Figure 3 of Dai et al."""

from collections.abc import Mapping
from html import escape

import numpy as np
import plotly.graph_objects as go
from numpy.typing import ArrayLike
from plotly.subplots import make_subplots

from interfraction.imaging.grid import Array
from interfraction.reports.figures import AMBER, BLUE, GREY

WINDOW_HU, PLOTTED_HU = (-250, 250), (-450, 350)


def profile_figure(planes: Mapping[str, Array], pitch_mm: ArrayLike) -> go.Figure:
    """Plot up to three images on one grid, and HU through the middle. The pitch is between rows, then columns."""
    first, count = next(iter(planes.values())), len(planes)
    tissue = np.argwhere(first > -500)
    row, column = (tissue.mean(0) if len(tissue) else np.divide(first.shape, 2)).astype(int)
    y, x = (np.arange(n) * step for n, step in zip(first.shape, np.broadcast_to(pitch_mm, 2), strict=True))
    figure = make_subplots(
        rows=2,
        cols=2 * count,
        specs=[[{"colspan": 2}, None] * count, [{"colspan": count}, *[None] * (count - 1)] * 2],
        subplot_titles=[*map(escape, planes), "From the patient's right to left", "From front to back"],
        vertical_spacing=0.1,
        horizontal_spacing=0.06,
    )
    styles = zip((AMBER, BLUE, GREY), ("solid", "solid", "dot"), (1, 2, 1.5), strict=True)
    for k, ((name, hu), (colour, dash, width)) in enumerate(zip(planes.items(), styles, strict=False)):
        place = {"row": 1, "col": 2 * k + 1}
        grey = {"colorscale": "gray", "zmin": WINDOW_HU[0], "zmax": WINDOW_HU[1], "showscale": False}
        figure.add_heatmap(z=hu.astype(np.int16), x=x, y=y, hovertemplate="%{z} HU<extra></extra>", **grey, **place)
        figure.add_hline(y[row], line={"color": "yellow", "dash": "dash", "width": 1}, **place)
        figure.add_vline(x[column], line={"color": "yellow", "dash": "dash", "width": 1}, **place)
        figure.update_xaxes(visible=False, **place)
        figure.update_yaxes(visible=False, autorange="reversed", scaleanchor=f"x{k + 1 if k else ''}", **place)
        line = {"name": escape(name), "legendgroup": str(k), "line": {"color": colour, "dash": dash, "width": width}}
        figure.add_scatter(x=x, y=hu[row], mode="lines", row=2, col=1, **line)
        figure.add_scatter(x=y, y=hu[:, column], mode="lines", showlegend=False, row=2, col=count + 1, **line)
    figure.update_xaxes(title_text="mm", row=2).update_yaxes(range=PLOTTED_HU, row=2)
    figure.update_yaxes(title_text="HU", row=2, col=1)
    margin = {"l": 50, "r": 10, "t": 30, "b": 10}
    return figure.update_layout(height=680, template="plotly_white", margin=margin, legend={"orientation": "h"})
