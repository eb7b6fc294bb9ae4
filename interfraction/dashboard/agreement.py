"""Bland-Altman of automatic against reviewed volumes."""

from collections import defaultdict
from statistics import fmean

import streamlit as st

from interfraction.dashboard.common import REFRESH_SECONDS, chart, database, number, table
from interfraction.db import views
from interfraction.db.models import DEMO_PREFIX
from interfraction.qa.agreement import Agreement, bland_altman
from interfraction.reports.figures import bland_altman_plot


def show() -> None:
    st.header("Automatic against reviewed volumes", anchor=False)
    _agreement()


@st.fragment(run_every=REFRESH_SECONDS)
def _agreement() -> None:
    with database().read() as session:
        rows = views.reviewed_volumes(session)
    organs: dict[str, list[views.ReviewedVolume]] = defaultdict(list)
    for row in rows:
        if not row.accuracy.unchanged and row.accuracy.reviewed_volume_cc > 0:
            organs[row.accuracy.organ].append(row)
    if unchanged := sum(row.accuracy.unchanged for row in rows):
        st.caption(f"Contours accepted unchanged: {unchanged}. They agree by construction, and are left out.")
    if not organs:
        st.info(
            "No edited or independently drawn contours have been reviewed yet. "
            "Add some with `interfraction import --reviewed`."
        )
        return
    if rows[0].patient_id.startswith(DEMO_PREFIX):
        st.warning("Simulated: these are the demo's generated patients. They drop out once a real scan is reviewed.")
    results = {organ: (_analyse(pairs, False), _analyse(pairs, True)) for organ, pairs in organs.items()}
    left, _ = st.columns([1, 3])
    chosen = left.selectbox("Organ", sorted(organs), key="organ")
    labels = [f"{row.patient_id}, {row.acquired_at:%Y-%m-%d}" for row in organs[chosen]]
    for column, agreement, unit in zip(st.columns(2), results[chosen], ("cc", "%"), strict=True):
        with column:
            chart(bland_altman_plot(agreement, labels, unit), f"bland-altman-{unit}")
    table(
        (
            *("Organ", "Scans", "Mean Dice", "Bias (cc)", "Precision (cc)", "95% limits (cc)"),
            *("Bias (%)", "Precision (%)", "95% limits (%)", "p"),
        ),
        (
            (
                organ,
                len(pairs),
                _mean_dice(pairs),
                *_cells(results[organ][0]),
                *_cells(results[organ][1]),
                _p(results[organ][1]),
            )
            for organ, pairs in sorted(organs.items())
        ),
    )
    st.caption(
        "Differences are automatic minus reviewed; percentages are of the reviewed volume. Precision is the "
        "mean absolute difference. p is from a one-sample t-test on the percentages. "
        "Limits and p treat each scan as independent."
    )


def _analyse(pairs: list[views.ReviewedVolume], percent: bool) -> Agreement:
    automatic, reviewed = zip(
        *((row.accuracy.volume_cc, row.accuracy.reviewed_volume_cc) for row in pairs), strict=True
    )
    return bland_altman(automatic, reviewed, percent)


def _mean_dice(pairs: list[views.ReviewedVolume]) -> str | None:
    known = [row.accuracy.dice for row in pairs if row.accuracy.dice is not None]
    return number(fmean(known), ".2f") if known else None


def _cells(agreement: Agreement) -> tuple[str | None, ...]:
    limits = "{:+.1f} to {:+.1f}".format(*agreement.limits) if agreement.limits else None
    return number(agreement.bias, "+.1f"), number(agreement.precision), limits


def _p(agreement: Agreement) -> str | None:
    return (
        "< 0.001" if agreement.p_value is not None and agreement.p_value < 0.001 else number(agreement.p_value, ".3f")
    )
