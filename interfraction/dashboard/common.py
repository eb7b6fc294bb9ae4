"""What the pages share. Text from DICOM reaches a page only through `table`, `st.text` or a widget's options."""

from collections.abc import Iterable, Sequence
from html import escape

import plotly.graph_objects as go
import streamlit as st

from interfraction.db import Database, views
from interfraction.db.models import Scan, State
from interfraction.qa.findings import Severity
from interfraction.settings import Home

REFRESH_SECONDS = 3
STYLE = """<style>
[data-testid="stMainBlockContainer"] { padding: 4rem 2.5rem 2rem; }
table.rows { width: 100%; border-collapse: collapse; font-size: 0.92rem; }
table.rows th { text-align: left; color: #4b5563; font-weight: 600; border-bottom: 2px solid #d1d5db; }
table.rows td, table.rows th { padding: 0.4rem 0.7rem 0.4rem 0; vertical-align: top; }
table.rows td { border-bottom: 1px solid #e5e7eb; white-space: pre-line; }
table.rows td.short { white-space: nowrap; }
.badge { border-radius: 0.3rem; padding: 0.1rem 0.5rem; font-weight: 600; white-space: nowrap; }
.badge.bad { background: #fee2e2; color: #991b1b; }
.badge.doubt { background: #fef3c7; color: #92400e; }
.badge.busy { background: #e5e7eb; color: #374151; }
.badge.good { background: #dcfce7; color: #166534; }
</style>"""
_SEVERITY_BADGES = {
    Severity.ACTION: ("bad", "▲ Action"),
    Severity.WARNING: ("doubt", "△ Warning"),
    Severity.NOTE: ("busy", "Note"),
}


class Html(str):
    """Markup of our own, which `table` does not escape."""


@st.cache_resource(show_spinner=False)
def database() -> Database:
    return Database(Home())


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    def cell(value: object) -> str:
        if isinstance(value, Html):
            return f'<td class="short">{value}</td>'
        words = "\N{EN DASH}" if value is None else str(value)
        return f'<td class="{"short" if len(words) <= 24 else ""}">{escape(words)}</td>'

    head = "".join(f"<th>{escape(heading)}</th>" for heading in headings)
    body = "".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in rows)
    st.html(f'<table class="rows"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>')


def number(value: float | None, form: str = ".1f") -> str | None:
    return None if value is None else format(value, form)


def chart(figure: go.Figure, key: str) -> None:
    st.plotly_chart(figure, key=key, config={"displayModeBar": False})


def severity_badge(severity: int) -> Html:
    return _badge(*_SEVERITY_BADGES[Severity(severity)])


def state_badge(scan: Scan) -> Html:
    if scan.state in (State.FAILED, State.HELD):
        return _badge("bad", f"■ {scan.state.capitalize()}")
    if scan.state != State.DONE:
        return _badge("busy", f"… {scan.state.capitalize()}")
    worst = views.worst_severity(scan)
    return severity_badge(worst) if worst > Severity.NOTE else _badge("good", "✓ Done")


def acquired(scan: Scan) -> str:
    return f"{scan.series.acquired_at:%Y-%m-%d %H:%M}" if scan.series.acquired_at else "No date"


def _badge(style: str, words: str) -> Html:
    return Html(f'<span class="badge {style}">{words}</span>')
