"""The goal table and the DVH plot."""

from collections.abc import Iterator, Sequence
from html import escape

import plotly.graph_objects as go

from interfraction.db.models import DailyDose
from interfraction.dose.dvh import SHARES, Dvh
from interfraction.dose.goals import GoalRow
from interfraction.dose.record import DoseRecord
from interfraction.protocols import Protocol
from interfraction.qa.findings import Severity
from interfraction.reports.figures import blank_figure
from interfraction.reports.tables import Table, number

SIGNS = {Severity.ACTION: "▲", Severity.WARNING: "△", Severity.NOTE: "○", None: "○"}
OTHER_COLOURS = (220, 38, 38), (124, 58, 237), (15, 118, 110), (100, 116, 139)


def goal_table(rows: Sequence[GoalRow]) -> Table:
    def demand(row: GoalRow) -> str:
        if row.goal is None:
            return f"{row.metric.name} (Gy)"
        if row.goal.relation == "within":
            return f"{row.metric.name} (Gy), down less than {row.goal.limits[0]:g}%"
        return f"{row.metric.name} {row.goal.demand}".replace("<=", "≤").replace(">=", "≥")

    has_sums = any(row.summed is not None for row in rows)
    cells = [
        (
            *(row.organ, demand(row), *map(number, (row.planned, row.today, row.accumulated))),
            *[number(row.summed)] * has_sums,
            *(number(row.projected), f"{'✓' if row.verdict == 'Met' else SIGNS[row.severity]} {row.verdict}"),
        )
        for row in rows
    ]
    return Table(
        ("Structure", "Goal", "Planned", "Today", "Accumulated", *["Sum of daily"] * has_sums, "Projected", "State"),
        cells,
    )


def explanation(record: DoseRecord, dose: DailyDose) -> str:
    words = [f"This is {record.caveat}. Planned and today are as if the whole course went like that."]
    if record.delivered:
        words.append(
            f"Accumulated: {record.delivered} of {record.total} fractions, {record.scanned} through their "
            "scan's deformation "
            f"and {record.delivered - record.scanned} with no usable scan, taken as planned. "
            "Projected: the rest go like the mean of the scanned days."
        )
    if not any(organ.is_target for organ in record.organs.values()):
        words.append("The plan has no GTV, CTV or prostate, so no target is judged.")
    if dose.depth_mm is not None:
        words.append(f"Largest change of water-equivalent depth: {dose.depth_mm:+.1f} mm, along {dose.beam}.")
    return " ".join(filter(None, (*words, record.remark)))


def curves(record: DoseRecord, protocol: Protocol, kinds: Sequence[str]) -> Iterator[tuple[str, str, str, Dvh]]:
    """Structure, colour, kind and curve. A cut organ has no curve for the day."""
    for place, (name, organ) in enumerate(record.organs.items()):
        colour = protocol.levels_of(name, "organ").colour or OTHER_COLOURS[0 if organ.is_target else 1 + place % 3]
        for kind in kinds:
            if (dvh := getattr(organ, kind)) and not (kind == "today" and organ.truncated):
                yield name, "#{:02x}{:02x}{:02x}".format(*(round(0.85 * part) for part in colour)), kind, dvh


def dvh_figure(record: DoseRecord, protocol: Protocol, kind: str) -> go.Figure:
    """One kind of curve, solid, beside the plan's, dotted."""
    figure = blank_figure(
        f"{kind.capitalize()} (solid) and planned (dotted); not a recalculation", "Dose (Gy)", "Volume (%)"
    )
    traces = []
    for name, colour, shown, dvh in curves(
        record, protocol, ("expected" if kind == "accumulated" else "planned", kind)
    ):
        traces.append(
            go.Scatter(
                x=[*dvh.doses_gy.round(2), 0],
                y=[*(100 * SHARES).round(3), 100],
                name=escape(name),
                legendgroup=escape(name),
                showlegend=shown == kind,
                mode="lines",
                line={
                    "color": colour,
                    "dash": "solid" if shown == kind else "dot",
                    "width": 2 if shown == kind else 1.3,
                },
                hovertemplate="%{y:.1f}% gets %{x:.1f} Gy",
            )
        )
    return figure.add_traces(traces).update_layout(height=380, yaxis_range=[0, 102], title_font_size=14)
