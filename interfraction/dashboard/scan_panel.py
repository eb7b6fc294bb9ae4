"""One scan: its findings, its contours on the CBCT, and its organs against the plan."""

import numpy as np
import streamlit as st

from interfraction.dashboard import synthetic_panel
from interfraction.dashboard.common import chart, database, number, severity_badge, state_badge, table
from interfraction.db.contours import grid_of_series, structures_of
from interfraction.db.models import OrganChange, Result, Scan
from interfraction.dicom.files import read_file
from interfraction.dicom.slices import read_slice
from interfraction.imaging.structures import Structure
from interfraction.protocols import Role
from interfraction.qa.findings import Severity
from interfraction.reports.slice_view import slice_figure

MATCHES = {
    "reg": "Treatment match (REG)",
    "frame": "Shared frame of reference",
    "images": "Found from the images",
}


def show(scan: Scan) -> None:
    result = scan.result
    if result is None:
        table(("State", "Reason"), [(state_badge(scan), scan.reason)])
        return
    image, facts = st.columns(2, gap="medium")
    with image:
        today, planned = structures_of(result.automatic), structures_of(result.placed)
        _viewer(scan.id, scan.series.stack, result.folder, _first_slice(result, today), today, planned)
    with facts:
        table(
            ("State", "Plan", "Alignment", "Engine"),
            [
                (
                    state_badge(scan),
                    scan.plan and scan.plan.label,
                    MATCHES[result.match_source],
                    f"{result.engine}, {result.device}",
                )
            ],
        )
        if result.findings:
            table(("Finding", ""), ((severity_badge(row.severity), row.message) for row in result.findings))
        measured = [row for row in result.changes if row.role not in (Role.BODY, Role.AID)]
        headings = ("Structure", "Today (cc)", "Plan (cc)", "Change", "Shift (mm)", "Dice to plan", "Confidence")
        table(headings, map(_organ_row, measured))
        st.caption(
            "Shift and Dice to plan measure how the anatomy has changed, not how accurate the contours are. "
            "Confidence is a contour's expected IoU with the truth."
        )


def _organ_row(row: OrganChange) -> tuple[object, ...]:
    volume, change = number(row.volume_cc) or "Not contoured", None
    if row.volume_cc is not None and row.truncated:
        volume, change = f"≥ {volume}", "Truncated"
    elif row.volume_cc is not None and row.planned_volume_cc:
        change = f"{round(100 * (row.volume_cc / row.planned_volume_cc - 1)):+d}%"
    measures = number(row.shift_from_plan_mm), number(row.dice_to_plan, ".2f"), number(row.confidence, ".2f")
    return row.organ, volume, number(row.planned_volume_cc), change, *measures


def _first_slice(result: Result, today: list[Structure]) -> int:
    """Through the organ with the worst finding, or else through the middle of all the organs."""
    series = result.scan.series
    flagged = [row.organ for row in result.findings if row.organ and row.severity > Severity.NOTE][:1]
    wanted = flagged or [row.organ for row in result.changes if row.role in (Role.ORGAN, Role.TARGET)]
    starts = [loop[0] for structure in today if structure.name in wanted for loop in structure.contours]
    grid = grid_of_series(series)
    share = float(np.median(grid.to_index(starts)[:, 2])) / (grid.shape[0] - 1) if starts else 0.5
    return round(share * (len(series.stack) - 1)) + 1


@st.fragment
def _viewer(
    scan_id: int, stack: list[str], folder: str, first: int, today: list[Structure], planned: list[Structure]
) -> None:
    picture = st.container()
    chosen = st.slider("Slice, from feet to head", 1, len(stack), first, key=f"slice-{scan_id}")
    geometry, hu = read_slice(read_file(database().home.object_path(stack[chosen - 1])))
    with picture:
        chart(slice_figure(geometry, hu, today, planned), "slice")
        st.caption(
            f"CBCT at z = {geometry.origin_mm[2]:.1f} mm. Solid: today's contours. Dotted: the plan's, placed rigidly."
        )
    if st.toggle("Compare with the synthetic CT", key=f"profiles-{scan_id}"):
        synthetic_panel.show(geometry, hu, folder)
