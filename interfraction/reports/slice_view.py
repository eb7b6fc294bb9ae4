"""Contours on one slice."""

import base64
from collections.abc import Sequence
from html import escape
from io import BytesIO

import numpy as np
import plotly.graph_objects as go
from PIL import Image

from interfraction.dicom.slices import Slice
from interfraction.imaging.grid import Array
from interfraction.imaging.structures import Structure

WINDOW_HU = 600


def slice_figure(geometry: Slice, hu: Array, today: Sequence[Structure], planned: Sequence[Structure]) -> go.Figure:
    """Today's contours solid and the plan's dotted. The window follows the tissue, since a CBCT's HU can be far off."""
    tissue = hu > -600
    level = np.median(hu[tissue]) if tissue.any() else 0
    grey = np.clip((hu - level) / WINDOW_HU + 0.45, 0, 1) * 255
    picture = BytesIO()
    Image.fromarray(grey.astype(np.uint8)).save(picture, "PNG", compress_level=1)
    steps = np.array([geometry.across_mm, geometry.down_mm])
    pitch = np.linalg.norm(steps, axis=1)
    axes = np.array([*(steps / pitch[:, None]), np.cross(*steps) / pitch.prod()])
    source = "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()
    figure = go.Figure(go.Image(source=source, dx=pitch[0], dy=pitch[1], hoverinfo="skip"))
    for structures, dash in ((planned, "dot"), (today, "solid")):
        for structure in structures:
            starts = (np.reshape([loop[0] for loop in structure.contours], (-1, 3)) - geometry.origin_mm) @ axes[2]
            here = [loop for loop, height in zip(structure.contours, starts, strict=True) if abs(height) < 0.2]
            if not here:
                continue
            joined = np.concatenate([np.vstack([loop, loop[0], np.full(3, np.nan)]) for loop in here])
            x, y = axes[:2] @ (joined - geometry.origin_mm).T
            figure.add_scatter(
                x=x,
                y=y,
                mode="lines",
                name=escape(structure.name),
                legendgroup=escape(structure.name),
                showlegend=dash == "solid",
                hoverinfo="name",
                line={
                    "color": "rgb({}, {}, {})".format(*structure.colour),
                    "dash": dash,
                    "width": 2 if dash == "solid" else 1.2,
                },
            )
    for side, x, y in (("R", 0.01, 0.5), ("L", 0.99, 0.5), ("A", 0.5, 0.99), ("P", 0.5, 0.01)):
        figure.add_annotation(text=side, x=x, y=y, xref="paper", yref="paper", showarrow=False, font={"color": "white"})
    columns, rows = (np.flatnonzero(tissue.any(axis) | ~tissue.any())[[0, -1]] * pitch[axis] for axis in (0, 1))
    figure.update_xaxes(visible=False, range=columns + np.array([-15, 15]), constrain="range")
    figure.update_yaxes(visible=False, range=rows[::-1] + np.array([15, -15]), constrain="range", scaleanchor="x")
    return figure.update_layout(
        height=480, margin=dict.fromkeys("lrtb", 0), plot_bgcolor="black", legend={"orientation": "h", "y": -0.02}
    )
