"""A 4D scan may come as one series for each breathing phase. Those are one scan, and their average is used."""

import re
from collections.abc import Container
from datetime import timedelta

from interfraction.db.models import Patient, Series

FEWEST_SERIES = 3
SAME_ACQUISITION = {True: timedelta(minutes=2), False: timedelta(minutes=30)}  # for a CBCT, and for a CT
_AVERAGE, _PROJECTION = re.compile(r"\b(ave|avg|mean|aip)", re.IGNORECASE), re.compile(r"\bm(in)?ip\b", re.IGNORECASE)


def find_phases(patient: Patient, repeats: Container[Series]) -> set[Series]:
    """Return the series that are parts of a 4D scan, and give the CBCT that stands for each such scan its phases."""
    whole, parts = [item for item in patient.series if item.digest and item.acquired_at and item not in repeats], set()
    for series in whole:
        group = [other for other in whole if _is_sibling(series, other)]
        if len(group) < FEWEST_SERIES or series in parts:
            continue
        if not series.is_cbct:  # a plan is made on one of them, as its structure set says
            parts |= set(group)
            continue
        images = [item for item in group if not _PROJECTION.search(_description(item))] or group
        first = min(images, key=lambda item: (not _AVERAGE.search(_description(item)), item.uid))
        others = [] if _AVERAGE.search(_description(first)) else [item for item in images if item is not first]
        first.phases = sorted(digest for item in others for digest in item.stack) or None
        parts |= set(group) - {first}
    return parts


def _is_sibling(series: Series, other: Series) -> bool:
    assert series.acquired_at and other.acquired_at
    return (
        (series.frame_uid, series.is_cbct) == (other.frame_uid, other.is_cbct)
        and abs(series.acquired_at - other.acquired_at) <= SAME_ACQUISITION[series.is_cbct]
        and series.grid == other.grid
    )


def _description(series: Series) -> str:
    return str((series.details or {}).get("description", "")).replace("_", " ")
