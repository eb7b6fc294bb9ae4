"""The day's scans, worst first."""

from datetime import date
from html import escape

import streamlit as st

from interfraction.dashboard.common import REFRESH_SECONDS, Html, acquired, database, state_badge, table
from interfraction.db import views
from interfraction.db.models import Scan, State
from interfraction.qa.findings import Severity


def show() -> None:
    title, picker = st.columns([4, 1], vertical_alignment="bottom")
    day = picker.date_input("Another day", None, min_value=date(1990, 1, 1), format="YYYY-MM-DD")
    title.header(f"Scans of {day:%Y-%m-%d}" if day else "Today's scans", anchor=False)
    _worklist(day)


@st.fragment(run_every=REFRESH_SECONDS)
def _worklist(day: date | None) -> None:
    with database().read() as session:
        scans = views.scans_of_day(session, day or date.today())
        if scans:
            attention = sum(views.urgency(scan) >= Severity.WARNING for scan in scans)
            under_way = sum(scan.state in (State.RECEIVING, State.QUEUED, State.RUNNING) for scan in scans)
            st.caption(
                f"Scans: {len(scans)} · need attention: {attention} · under way: {under_way}. "
                "Listed are those acquired or received that day, and every unfinished one."
            )
            table(("State", "Patient", "Name", "Fraction", "Acquired", "Linac", "Reason"), map(_row, scans))
        else:
            node = database().home.settings.node
            st.info("No scan has come on this day.")
            st.text(f"Send a plan and its CBCTs to {node.ae_title} at {node.host}:{node.port}.")
        if troubles := views.troubles(session, database().home):
            st.subheader("Not sent or not pulled", anchor=False)
            table(("Peer", "What", "Reason"), troubles)
        if aside := views.set_aside(session):
            with st.expander("Objects kept and set aside"):
                table(("Patient", "Objects", "Reason"), aside)


def _row(scan: Scan) -> tuple[object, ...]:
    patient = scan.series.patient
    address = f"patient?patient={patient.id}&amp;scan={scan.id}"
    return (
        state_badge(scan),
        Html(f'<a href="{address}">{escape(patient.dicom_id or "No ID")}</a>'),
        patient.name.replace("^", " "),
        views.fraction_label(scan.fraction) or None,
        acquired(scan),
        scan.series.station or None,
        "\n".join(views.reasons(scan)),
    )
