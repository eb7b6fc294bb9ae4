"""The worklist, worst first."""

from collections import Counter
from datetime import date

import streamlit as st

from interfraction.clinic.health import troubles
from interfraction.clinic.worklist import MOST_SCANS, Priority, View, WorklistItem, worklist
from interfraction.dashboard.actions import download, show_outcome, visit
from interfraction.dashboard.common import (
    address_of,
    heading,
    link,
    notice,
    priority_badge,
    refresh_on_change,
    remark,
    table,
    title,
)
from interfraction.dashboard.store import database
from interfraction.heartbeat import stopped_parts
from interfraction.reports.tables import scan_table

MOST_ROWS, MOST_REASONS = 100, 2
STATES = {
    "Needs attention": tuple(priority for priority in Priority if priority >= Priority.NO_SCAN),
    "Not all checked": (Priority.INCOMPLETE,),
    "Held or failed": (Priority.HELD, Priority.FAILED),
    "Under way": (Priority.UNDER_WAY,),
    "Within levels": (Priority.WITHIN_LEVELS,),
    "Decided": (Priority.REVIEWED,),
}


def show() -> None:
    """Draw the worklist."""
    visit("Worklist")
    top = st.container()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        view = st.segmented_control("Show", list(View), default=View.OPEN, required=True, label_visibility="collapsed")
        day = (
            st.date_input("Day", min_value=date(1990, 1, 1), format="YYYY-MM-DD", width=130)
            if view is View.DAY
            else None
        )
        search = st.text_input("Search", placeholder="Patient ID or name", label_visibility="collapsed")

        def look() -> tuple[list[WorklistItem], list[tuple[str, str, str | None]], list[str]]:
            home = database().home
            with database().read() as session:
                return (
                    worklist(session, view or View.OPEN, search, day),
                    troubles(session, home),
                    stopped_parts(home),
                )

        everything, failing, stopped = shown = look()
        linacs = sorted({item.linac for item in everything if item.linac})
        linac = st.selectbox(
            "Linac", linacs, None, key="linac", placeholder="Any linac", label_visibility="collapsed", width=190
        )
        state = st.selectbox(
            "State", list(STATES), None, placeholder="Any state", label_visibility="collapsed", width=190
        )
        items = [i for i in everything if linac in (None, i.linac) and (not state or i.priority in STATES[state])]
        download("CSV", "worklist.csv", lambda: scan_table(items).csv())
    with top:
        counts = Counter(item.priority for item in items)
        totals = {words: sum(counts[priority] for priority in priorities) for words, priorities in STATES.items()}
        title("Worklist", *(f"{words}: {total}" for words, total in totals.items() if total))
        show_outcome()
        if stopped:
            notice(f"■ Not running: {', '.join(stopped)}. This list may be out of date; see System.", "bad")
    if items:
        table(("State", "Patient", "Name", "Fraction", "Acquired", "Linac", "Reason"), map(_row, items[:MOST_ROWS]))
    elif search or linac or state or view is View.DAY:
        notice("No scan fits.")
    else:
        node = database().home.settings.node
        notice(f"Nothing awaits review. Plans and CBCTs go to {node.ae_title} at {node.host}:{node.port}.")
    if len(items) > MOST_ROWS:
        whole = f"the latest {MOST_SCANS:,}" if len(everything) >= MOST_SCANS else f"{len(items):,}"
        remark(f"The first {MOST_ROWS} of {whole} are shown. Search, or download them.")
    if failing:
        heading("Not sent or not pulled")
        table(("Peer", "What", "Reason"), failing)
    refresh_on_change(look, shown)


def _row(item: WorklistItem) -> tuple[object, ...]:
    more = [f"{count} more finding{'s' * (count > 1)}" for count in [len(item.reasons) - MOST_REASONS] if count > 0]
    more += [f"{count} other scan{'s' * (count > 1)} to review" for count in [item.others] if count]
    reasons = "\n".join(item.reasons[:MOST_REASONS]) + (f" ({'; '.join(more)})" if more else "")
    patient = link(item.patient_id or "No ID", address_of(item))
    return (
        priority_badge(item.priority, item.state),
        patient,
        item.name,
        item.fraction,
        item.at,
        item.linac,
        reasons.strip(),
    )
