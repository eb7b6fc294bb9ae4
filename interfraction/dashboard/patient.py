"""One patient: a scan with its contours, and each organ's volume across the course."""

from collections.abc import Sequence

import streamlit as st

from interfraction.dashboard import scan_panel
from interfraction.dashboard.common import REFRESH_SECONDS, acquired, chart, database
from interfraction.db import views
from interfraction.db.models import Course, Patient, Scan
from interfraction.protocols import Organ, Role, load_protocols
from interfraction.protocols.matching import UNKNOWN_SITE
from interfraction.reports.figures import TrendPoint, volume_trend


def show() -> None:
    with database().read() as session:
        patients = {patient.id: patient for patient in views.patients_with_scans(session)}
        if not patients:
            st.info("No patient has a scan yet.")
            _refresh_on_change(None, [])
            return
        left, right = st.columns(2)
        names = {key: f"{item.dicom_id} · {item.name.replace('^', ' ')}" for key, item in patients.items()}
        with left:
            patient = patients[_choose("Patient", names, "patient")]
        scans = {scan.id: scan for scan in views.scans_of_patient(session, patient)[::-1]}
        labels = {
            key: " · ".join(filter(None, (views.fraction_label(scan.fraction), acquired(scan))))
            for key, scan in scans.items()
        }
        with right:
            scan = scans[_choose("Scan", labels, "scan")]
        scan_panel.show(scan)
        if scan.fraction:
            _unscanned(scan.fraction.course)
            _trends(scan.fraction.course, list(scans.values())[::-1])
        _refresh_on_change(patient.id, _states(list(scans.values())))


def _choose(label: str, options: dict[int, str], parameter: str) -> int:
    """A choice that is kept in the address, by row number, so that a reload or a link returns to it."""
    keys, asked = list(options), st.query_params.get(parameter)
    index = next((k for k, key in enumerate(keys) if str(key) == asked), 0)

    def remember() -> None:
        st.query_params[parameter] = str(st.session_state[widget])

    widget = f"{parameter}-{keys[index]}"
    # Streamlit tells options apart by their labels, so two scans of one minute need more than that.
    shown = {key: f"{words} (#{key})" if parameter == "scan" else words for key, words in options.items()}
    return st.selectbox(label, keys, index, shown.__getitem__, key=widget, on_change=remember)


def _states(scans: Sequence[Scan]) -> list[tuple[int, str, int]]:
    return sorted((scan.id, scan.state, len(scan.result.accuracies) if scan.result else 0) for scan in scans)


@st.fragment(run_every=REFRESH_SECONDS)
def _refresh_on_change(patient_id: int | None, shown: list[tuple[int, str, int]]) -> None:
    """Draw again only when there is news, so that a zoomed view stays put."""
    with database().read() as session:
        if patient_id is None:
            changed = bool(views.patients_with_scans(session))
        else:
            patient = session.get(Patient, patient_id)
            changed = patient is None or _states(views.scans_of_patient(session, patient)) != shown
    if changed:
        st.rerun()


def _unscanned(course: Course) -> None:
    days = [f"{views.fraction_label(day)} on {day.day}".strip() for day in course.fractions if not day.scan_day]
    if days:
        st.text(f"Treated with no scan: {', '.join(days)}.")


def _trends(course: Course, scans: Sequence[Scan]) -> None:
    protocol = load_protocols(database().home.protocols).get(course.site, UNKNOWN_SITE)
    trended = views.trended(scans, course)
    trends: dict[str, tuple[Organ, list[TrendPoint]]] = {}
    for before, scan in zip([None, *trended], trended, strict=False):
        assert scan.result and scan.fraction and scan.series.acquired_at
        change = None
        if before and before.result and before.plan is not scan.plan:
            change = "Replan"
        elif before and before.result and before.result.engine != scan.result.engine:
            change = "New engine"
        day = scan.fraction.scan_day
        for row in scan.result.changes:
            if row.role not in (Role.BODY, Role.AID):
                levels = protocol.target if row.role == Role.TARGET else protocol.organs.get(row.organ, Organ())
                point = TrendPoint(
                    day, scan.series.acquired_at, row.volume_cc, row.planned_volume_cc, row.truncated, change
                )
                trends.setdefault(row.organ, (levels, []))[1].append(point)
    if not trends:
        return
    st.subheader("Volumes across the course", anchor=False)
    st.caption("Automatic contours on each day's last scan. A day whose registration failed is left out.")
    columns = st.columns(3)
    for place, (organ, (levels, points)) in enumerate(trends.items()):
        with columns[place % 3]:
            chart(volume_trend(organ, points, levels), f"trend-{place}")
