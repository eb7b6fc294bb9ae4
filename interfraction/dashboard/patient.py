"""One patient's course: its trends, its days and its report."""

from functools import partial

import streamlit as st

from interfraction.clinic.lookup import full_id
from interfraction.clinic.status import shown_name
from interfraction.clinic.trends import days_of
from interfraction.clinic.worklist import WorklistItem, items_of_patient
from interfraction.dashboard import dose_panel
from interfraction.dashboard.actions import download, show_outcome, visit
from interfraction.dashboard.common import (
    address_of,
    asked_for,
    chart,
    heading,
    link,
    notice,
    priority_badge,
    refresh_on_change,
    remark,
    table,
)
from interfraction.dashboard.store import database, protocols
from interfraction.db import Session, course_rows, views
from interfraction.db.models import Course, Patient, Result
from interfraction.protocols.matching import protocol_of
from interfraction.reports.tables import scan_table, trend_table
from interfraction.reports.trends import Measure, panels, trend_figure


def show() -> None:
    """Draw the page of the patient that the address names, or of the latest."""
    with database().read() as session:
        names = {row.id: f"{row.dicom_id} · {shown_name(row.name)}" for row in views.scanned_patients(session)}
        if not names:
            notice("No patient has a scan yet.")
            return
        with st.container(horizontal=True, vertical_alignment="center"):
            patient = session.get_one(Patient, _choose(names))
            visit("Course", patient)
            items = items_of_patient(session, patient)
            download("Course report (PDF)", "course-report.pdf", partial(_report, full_id(patient)), patient)
        show_outcome()
        for course in (course for course in patient.courses[::-1] if course.fractions):
            _trends(session, course)
        heading("Days")
        rows = (
            (
                priority_badge(i.priority, i.state),
                link(i.fraction or "Scan", address_of(i)) if i.scan else i.fraction,
                i.at,
                i.linac,
                "\n".join(i.reasons),
            )
            for i in items
        )
        table(("State", "Fraction", "Acquired", "Linac", "Reason"), rows)
        download("Days as CSV", "days.csv", scan_table(items).csv, patient)
        refresh_on_change(partial(_items, patient.id), items)


def _choose(names: dict[int, str]) -> int:
    """The choice is kept in the address, so that a reload or a link returns to it."""
    keys, asked = list(names), asked_for("patient")
    if asked and asked not in names:
        notice("There is no such patient.")
        st.stop()
    widget = f"patient-{asked}"

    def remember() -> None:
        st.query_params["patient"] = str(st.session_state[widget])

    index = keys.index(asked) if asked else 0
    chosen = st.selectbox(
        "Patient",
        keys,
        index,
        names.__getitem__,
        key=widget,
        on_change=remember,
        label_visibility="collapsed",
        width=520,
    )
    if not asked:
        st.query_params["patient"] = str(chosen)
    return chosen


def _items(patient_id: int) -> list[WorklistItem] | None:
    with database().read() as session:
        return items_of_patient(session, patient) if (patient := session.get(Patient, patient_id)) else None


def _report(dicom_id: str) -> bytes:
    from interfraction.reports.course import course_report  # slow to import

    return course_report(database(), dicom_id)


def _trends(session: Session, course: Course) -> None:
    days, protocol = days_of(course_rows.scans_of(session, course)), protocol_of(course.site, protocols())
    if not any(day.organs for day in days):
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        heading(f"{protocol.label} course, from {course.fractions[0].day}")
        options = {"default": Measure.VOLUME, "required": True, "label_visibility": "collapsed"}
        measure = st.segmented_control("Trend", list(Measure), key=f"measure-{course.id}", **options)  # type: ignore[call-overload]
        download("CSV", f"trends-{course.id}.csv", trend_table(days).csv, course.patient)
    key = f"trends-{course.id}"

    def open_point() -> None:
        for point in st.session_state[key].selection.points[:1]:
            st.session_state.pop("outcome", None)
            st.session_state["go to"] = f"/fraction?scan={point['customdata'][0]}"

    chart(trend_figure(panels(days, protocol, measure), measure), key, on_select=open_point, selection_mode="points")
    remark(
        "One scan for each fraction; click a point to open it. Figures are of the contours in force. "
        "A truncated organ's volume is a lower bound. A day whose registration failed is left out."
    )
    dose_panel.show(
        session.get_one(Result, days[-1].result_id), f"Dose, as of scan day {days[-1].scan_day}", "projected", True
    )
