"""A course's trends are plotted here, once for both the page and the report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from html import escape
from itertools import pairwise
from typing import Any

import plotly.graph_objects as go

from interfraction.protocols import Protocol
from interfraction.qa.trends import Day, OrganDay
from interfraction.reports.figures import AMBER, BLUE, GREY, RED

LINES = {"Plan": (GREY, "solid"), "Warning": (AMBER, "dot"), "Action": (RED, "dash")}
TRUNCATED = "Truncated"
COLUMNS, ROW_PIXELS = 3, 240


class Measure(StrEnum):
    """A trend follows one of these measures."""

    VOLUME = "Volume (cc)"
    SHIFT = "Shift (mm)"
    DICE = "Dice to plan"


Steps = list[float]  # a value for each day


@dataclass(frozen=True)
class Panel:
    """A panel is one structure's trend, with its planned value and action levels."""

    title: str
    days: Sequence[Day]
    values: list[float | None]
    truncated: list[bool]
    span: tuple[float, float]
    plan: Steps | None = None
    # On each side: where the warning band begins, where the action band does, and where that ends.
    bands: list[tuple[Steps, Steps | None, float]] = field(default_factory=list)

    @property
    def edges(self) -> list[float]:
        """Return where each day begins and ends on the axis."""
        return [day.scan_day + side for day in self.days for side in (-0.5, 0.5)]

    def lines(self) -> Iterator[tuple[str, Steps, Steps | None]]:
        """Yield each level's name and its values at `edges`, with the far side of its band."""

        def doubled(steps: Steps) -> Steps:
            return [value for value in steps for _ in range(2)]

        if self.plan:
            yield "Plan", doubled(self.plan), None
        for warning, action, end in self.bands:
            rim = [end] * len(self.days)
            yield "Warning", doubled(warning), doubled(action or rim)
            if action:
                yield "Action", doubled(action), doubled(rim)

    def marks(self) -> Iterator[tuple[float, str]]:
        """Yield the place and name of each change of plan or engine."""
        for before, day in pairwise(self.days):
            is_replan = before.plan_id != day.plan_id or (before.rtplan != day.rtplan and before.rtplan and day.rtplan)
            if is_replan or before.engine != day.engine:
                yield day.scan_day - 0.5, "Replan" if is_replan else "New engine"


def panels(days: Sequence[Day], protocol: Protocol, measure: Measure) -> list[Panel]:
    """Return a panel for each structure, and among the shifts one for the body outline."""
    made = []
    for name in dict.fromkeys(name for day in days for name in day.organs):
        own = [day for day in days if name in day.organs]
        made.append(_panel(name, own, [day.organs[name] for day in own], protocol, measure))
    if measure is Measure.SHIFT and any(day.outline_mm is not None for day in days):
        values, level = [day.outline_mm for day in days], protocol.outline_mm
        reach = 1.2 * max(level * 1.3, *(abs(value or 0) for value in values))
        bands = [([sign * level] * len(days), None, sign * reach) for sign in (-1, 1)]
        made.append(Panel("Body outline", days, values, [False] * len(days), (-reach, reach), None, [*bands]))
    return made


def _panel(name: str, days: Sequence[Day], organs: Sequence[OrganDay], protocol: Protocol, measure: Measure) -> Panel:
    levels, cut = protocol.levels_of(name, organs[-1].role), [organ.truncated for organ in organs]
    if measure is Measure.DICE:
        return Panel(name, days, [organ.dice_to_plan for organ in organs], cut, (0, 1.05))
    if measure is Measure.SHIFT:
        values = [organ.shift_mm for organ in organs]
        top = 1.25 * max(*(levels.shift_mm or (4, 4)), *(value or 0 for value in values))
        bands = [([low] * len(days), [high] * len(days), top) for low, high in filter(None, [levels.shift_mm])]
        return Panel(name, days, values, cut, (0, top), None, [*bands])
    values, plan = [organ.volume_cc for organ in organs], [organ.planned_volume_cc for organ in organs]
    gain = (levels.volume_gain_percent or (0, 30))[1]
    top = 1.12 * max(max(plan) * (1 + gain / 100), *(value or 0 for value in values), 0.1)
    sides = (-1, levels.volume_loss_percent, 0.0), (1, levels.volume_gain_percent, top)
    panel = Panel(name, days, values, cut, (0, top), plan)
    for sign, limits, end in sides:
        if limits:
            warning, action = ([cc * (1 + sign * limit / 100) for cc in plan] for limit in limits)
            panel.bands.append((warning, action, end))
    return panel


def trend_figure(shown: Sequence[Panel], measure: Measure) -> go.Figure:
    """Plot all panels as one figure, which a browser draws sooner than many. Each point has its scan's number."""
    rows = -(-len(shown) // COLUMNS)
    traces: list[dict[str, Any]] = []
    layout: dict[str, Any] = {"shapes": [], "annotations": []}
    for k, panel in enumerate(shown):
        suffix, (row, column) = str(k + 1) if k else "", divmod(k, COLUMNS)
        x, y = f"x{suffix}", f"y{suffix}"
        traces += [trace | {"xaxis": x, "yaxis": y} for trace in _traces(panel)]
        layout[f"xaxis{suffix}"] = {
            "domain": [(column + 0.09) / COLUMNS, (column + 0.96) / COLUMNS],
            "range": [panel.edges[0], panel.edges[-1]],
            "dtick": len(panel.days) // 12 + 1,
            "title": {"text": "Scan day", "standoff": 2},
            "anchor": y,
        }
        layout[f"yaxis{suffix}"] = {
            "domain": [1 - (row + 0.8) / rows, 1 - (row + 0.11) / rows],
            "range": panel.span,
            "title": {"text": measure.value, "standoff": 2},
            "anchor": x,
        }
        above = {"yref": f"{y} domain", "y": 1, "showarrow": False, "xanchor": "left"}
        named = {"xref": f"{x} domain", "x": 0, "yanchor": "bottom", "text": f"<b>{escape(panel.title)}</b>"}
        layout["annotations"].append(above | named)
        for at, words in panel.marks():
            line = {"type": "line", "x0": at, "x1": at, "y0": 0, "y1": 1, "line": {"dash": "dot", "color": GREY}}
            layout["shapes"].append(line | {"xref": x, "yref": f"{y} domain"})
            layout["annotations"].append(above | {"xref": x, "x": at, "yanchor": "top", "text": words})
    seen = set[str]()
    for trace in (trace for trace in traces if "name" in trace):
        trace["showlegend"] = trace["name"] not in seen
        seen.add(trace["name"])
    layout |= {"height": rows * ROW_PIXELS + 40, "margin": {"l": 30, "r": 0, "t": 30, "b": 10}, "hovermode": "closest"}
    layout["legend"] = {"orientation": "h", "y": 1, "yanchor": "bottom", "itemclick": False, "itemdoubleclick": False}
    return go.Figure({"data": traces, "layout": layout}, _validate=False)  # checking takes longer than drawing


def _traces(panel: Panel) -> Iterator[dict[str, Any]]:
    quiet = {"type": "scatter", "mode": "lines", "hoverinfo": "skip"}
    for name, level, far in panel.lines():
        colour, dash = LINES[name]
        if far:
            band = {"x": panel.edges + panel.edges[::-1], "y": level + far[::-1], "fill": "toself", "fillcolor": colour}
            yield quiet | band | {"opacity": 0.1, "line": {"width": 0}, "showlegend": False}
        yield quiet | {
            "x": panel.edges,
            "y": level,
            "name": name,
            "line": {"color": colour, "dash": dash, "width": 1.5},
        }
    for is_cut, name, mode, symbol in (
        (False, "Scan", "lines+markers", "circle"),
        (True, TRUNCATED, "markers", "triangle-up-open"),
    ):
        values = [value if cut == is_cut else None for value, cut in zip(panel.values, panel.truncated, strict=True)]
        if any(value is not None for value in values):
            yield {
                "type": "scatter",
                "x": [day.scan_day for day in panel.days],
                "y": values,
                "customdata": [[day.scan_id] for day in panel.days],
                "text": [f"{day.acquired_at:%d %b %Y}" for day in panel.days],
                "name": name,
                "mode": mode,
                "marker": {"symbol": symbol, "size": 8, "color": BLUE},
                "hovertemplate": "%{text}: %{y:.3~r}<extra></extra>",
            }
