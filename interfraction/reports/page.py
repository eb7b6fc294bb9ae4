"""A study's report is one HTML page that needs no network, and CSV files."""

from collections.abc import Iterable
from html import escape
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from interfraction.reports.tables import as_text

PAGE = "report.html"
STYLE = """body { font: 15px system-ui, sans-serif; max-width: 84rem; margin: 2rem auto; padding: 0 1rem; }
p { color: #4b5563; }
table { border-collapse: collapse; font-size: 0.88rem; }
tr { border-bottom: 1px solid #e5e7eb; }
th, td { padding: 0.25rem 0.6rem; text-align: left; white-space: nowrap; }
.wide { overflow-x: auto; }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(26rem, 1fr)); }"""


def write_page(title: str, sections: Iterable[str], out: Path) -> None:
    """Write sections of HTML as `report.html`, with plotly's script embedded."""
    head = f'<meta charset="utf-8"><title>{escape(title)}</title><style>{STYLE}</style>'
    head += f"<script>{get_plotlyjs()}</script>"
    (out / PAGE).write_text(f"<!doctype html><html><head>{head}</head><body>{''.join(sections)}</body></html>", "utf-8")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table as CSV, with cells made safe to open in a spreadsheet."""
    table.map(as_text).to_csv(path, index=False)


def p_text(p_value: float | None) -> str:
    """Format a p-value to three decimals, or as an empty string if there is none."""
    return "" if p_value is None or pd.isna(p_value) else "< 0.001" if p_value < 0.001 else f"{p_value:.3f}"


def html_table(table: pd.DataFrame) -> str:
    """Return a table as HTML, or a sentence if it is empty."""
    if table.empty:
        return "<p>There are too few scores for this.</p>"
    html = table.to_html(index=False, border=0, na_rep="", float_format="{:.3g}".format, formatters={"p_value": p_text})
    return f'<div class="wide">{html}</div>'


def plots(figures: Iterable[go.Figure], wide: bool = False) -> str:
    """Return figures as HTML, side by side unless they are `wide`."""
    config = {"displayModeBar": False}
    parts = (figure.to_html(full_html=False, include_plotlyjs=False, config=config) for figure in figures)
    return f'<div class="{"" if wide else "plots"}">{"".join(parts)}</div>'
