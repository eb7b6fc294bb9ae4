"""The audit trail, for administrators."""

import streamlit as st

from interfraction.dashboard.actions import download, visit
from interfraction.dashboard.common import remark, show_table, title
from interfraction.dashboard.store import database
from interfraction.db.audit import trail
from interfraction.reports.tables import Table

MOST_ROWS = 200


def show() -> None:
    """Draw the Audit page."""
    visit("Audit trail")
    title("Audit trail", "latest first; no entry can be changed or removed")
    with st.container(horizontal=True):
        search = st.text_input("Search", placeholder="Person, action or patient ID", label_visibility="collapsed")
        download("CSV", "audit.csv", lambda: _table(search, None).csv())
    show_table(shown := _table(search, MOST_ROWS))
    if len(shown.rows) == MOST_ROWS:
        remark(f"The latest {MOST_ROWS} are shown. The CSV file holds all that fit the search.")


def _table(search: str, most: int | None) -> Table:
    with database().read() as session:
        rows = [
            (
                f"{e.at.astimezone():%Y-%m-%d %H:%M:%S}",
                e.actor,
                e.action.capitalize(),
                patient or (e.patient_key and "(deleted)"),
                e.scan,
                e.detail,
            )
            for e, patient in trail(session, search.strip(), most=most)
        ]
    return Table(("When", "Who", "Did", "Patient", "Scan", "Detail"), rows)
