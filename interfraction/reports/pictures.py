"""The course report's pictures, as PNG. Matplotlib is told that no label is mathematics."""

from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from interfraction.dose.dvh import SHARES
from interfraction.dose.record import DoseRecord
from interfraction.imaging.grid import Array, Volume, tissue_level
from interfraction.imaging.raster import occupancy_of
from interfraction.imaging.structures import Structure
from interfraction.protocols import Protocol
from interfraction.reports.dose import curves
from interfraction.reports.figures import BLUE, GREY
from interfraction.reports.trends import COLUMNS, LINES, TRUNCATED, Measure, Panel

WIDTH_INCHES, DPI = 7.2, 170
DASHES = {"solid": "-", "dot": ":", "dash": "--"}


def trend_picture(panels: Sequence[Panel], measure: Measure) -> bytes:
    rows = -(-len(panels) // COLUMNS)
    height = 1.5 * rows + 0.25
    figure, handles = Figure((WIDTH_INCHES, height)), dict[str, Any]()
    spaces = {
        "left": 0.07,
        "right": 0.99,
        "bottom": 0.55 / height,
        "top": 1 - 0.2 / height,
        "hspace": 0.65,
        "wspace": 0.28,
    }
    grid = figure.add_gridspec(rows, COLUMNS, **spaces)
    for k, panel in enumerate(panels):
        _trend(axes := figure.add_subplot(grid[k]), panel, measure)
        handles |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(
        handles.values(), list(handles), loc="lower center", ncols=5, fontsize=7, frameon=False, borderaxespad=0
    )
    return png(figure)


def _trend(axes: Axes, panel: Panel, measure: Measure) -> None:
    for name, level, far in panel.lines():
        colour, dash = LINES[name]
        axes.plot(panel.edges, level, DASHES[dash], color=colour, linewidth=0.9, label=name)
        if far:
            axes.fill_between(panel.edges, level, far, color=colour, alpha=0.1, linewidth=0)
    days, values, cut = [day.scan_day for day in panel.days], np.array(panel.values, float), np.array(panel.truncated)
    axes.plot(days, np.where(cut, np.nan, values), "o-", color=BLUE, markersize=2.5, linewidth=1, label="Scan")
    if np.isfinite(values[cut]).any():
        axes.plot(days, np.where(cut, values, np.nan), "^", color=BLUE, markersize=4, fillstyle="none", label=TRUNCATED)
    for at, words in panel.marks():
        axes.axvline(at, color=GREY, linestyle=":", linewidth=0.8)
        axes.text(at, panel.span[1], f" {words}", fontsize=6, va="top")
    axes.set(xlim=(panel.edges[0], panel.edges[-1]), ylim=panel.span)
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
    label_axes(axes, panel.title, "Scan day", measure)


def label_axes(axes: Axes, title: str, across: str, up: str) -> None:
    axes.set_title(title, fontsize=8, loc="left", pad=3, parse_math=False)
    axes.set_xlabel(across, fontsize=6.5, labelpad=1)
    axes.set_ylabel(up, fontsize=6.5, labelpad=1)
    axes.tick_params(labelsize=6.5, length=2, pad=1)


def dvh_picture(record: DoseRecord, protocol: Protocol) -> bytes:
    figure, keys = Figure((WIDTH_INCHES, 2.4)), {}
    for k, kind in enumerate(("today", "projected")[: 1 + bool(record.delivered)]):
        axes = figure.add_axes((0.06 + 0.5 * k, 0.28, 0.43, 0.63), ylim=(0, 102))
        for name, colour, shown, dvh in curves(record, protocol, ("planned", kind)):
            axes.plot(
                [*dvh.doses_gy, 0], [*100 * SHARES, 100], "-" if shown == kind else ":", color=colour, linewidth=0.9
            )
            keys[name] = colour
        label_axes(axes, f"{kind.capitalize()} (solid) and planned (dotted)", "Dose (Gy)", "Volume (%)")
        axes.set_xlim(left=0)
    _legend(figure, keys)
    return png(figure)


def _legend(figure: Figure, colours: dict[str, str]) -> None:
    keys = [Line2D([], [], color=colour) for colour in colours.values()]
    legend = figure.legend(
        keys, list(colours), loc="lower center", ncols=7, fontsize=6.5, frameon=False, borderaxespad=0
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def scan_picture(cbct: Volume, today: Sequence[Structure], planned: Sequence[Structure], through: Array) -> bytes:
    """Three views through a point. Today's contours are solid, and the plan's dotted."""
    grid, level = cbct.grid, tissue_level(cbct.array)
    at = np.clip(np.rint(grid.to_index(through)), 0, grid.size - 1).astype(int)[::-1]
    figure = Figure((WIDTH_INCHES, 2.45))
    drawn = [
        (item, dash, occupancy_of(item, grid))
        for some, dash in ((planned, ":"), (today, "-"))
        for item in some
        if item.contours
    ]
    for k, (axis, name, sides) in enumerate(((0, "Axial", "RL"), (2, "Sagittal", "AP"), (1, "Coronal", "RL"))):
        axes = figure.add_axes((k / 3 + 0.003, 0.16, 0.327, 0.83), facecolor="black", xticks=[], yticks=[])
        down_mm, across_mm = np.delete(grid.spacing_mm[::-1], axis)
        axes.imshow(
            cbct.array.take(at[axis], axis),
            "gray",
            vmin=level - 230,
            vmax=level + 270,
            origin="lower" if axis else "upper",
        )
        for item, dash, filled in drawn:
            start = grid.offset_of(filled.grid)[::-1]
            if (
                0 <= (depth := at[axis] - start[axis]) < filled.grid.shape[axis]
                and (plane := filled.array.take(depth, axis)).max() > 0.5
            ):
                rows, columns = (
                    first + np.arange(n) for first, n in zip(np.delete(start, axis), plane.shape, strict=True)
                )
                axes.contour(columns, rows, plane, [0.5], colors=[_colour(item)], linestyles=dash, linewidths=0.7)
        axes.set_aspect(down_mm / across_mm, "datalim")
        for x, y, words in ((0.02, 0.94, name), (0.01, 0.5, sides[0]), (0.96, 0.5, sides[1])):
            axes.text(x, y, words, color="white", fontsize=6.5, transform=axes.transAxes)
    _legend(figure, {item.name: _colour(item) for item in today})
    return png(figure)


def _colour(structure: Structure) -> str:
    return "#{:02x}{:02x}{:02x}".format(*structure.colour)


def png(figure: Figure) -> bytes:
    figure.savefig(content := BytesIO(), format="png", dpi=DPI, pil_kwargs={"compress_level": 1})
    return content.getvalue()
