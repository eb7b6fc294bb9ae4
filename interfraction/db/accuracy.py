"""What reviews say about our contours."""

from typing import Any

import pandas as pd
from sqlalchemy import Select, func, literal, null, select

from interfraction.db.database import Session
from interfraction.db.models import (
    Contour,
    OrganAccuracy,
    Patient,
    Result,
    Scan,
    Series,
    StoredStructureSet,
)
from interfraction.db.views import is_current
from interfraction.imaging.structures import ReviewMark

CHANGED, UNCHANGED, REJECTED_OUTRIGHT = "changed", "unchanged", "rejected"
COLUMNS = "patient_id scan acquired_at linac engine organ volume_cc reviewed_cc dice verdict"


def reviewed_organs(session: Session) -> pd.DataFrame:
    """Return one row for each reviewed organ of a current result."""

    def of_results(*columns: Any) -> Select[Any]:
        about = Patient.dicom_id, Scan.id, Series.acquired_at, Series.station, Result.engine
        return select(*about, *columns).select_from(Scan).join(Series).join(Patient).join(Result, is_current())

    row = OrganAccuracy
    scored = of_results(row.organ, row.volume_cc, row.reviewed_volume_cc, row.dice, row.unchanged).join(row)
    rejected = of_results(Contour.name, null(), null(), null(), literal(REJECTED_OUTRIGHT))
    rejected = rejected.join(StoredStructureSet, StoredStructureSet.series_id == Series.id).join(Contour)
    rejected = rejected.where(StoredStructureSet.reviewed_at.is_not(None), Contour.review == ReviewMark.REJECTED)
    rows = [(*found[:-1], UNCHANGED if found[-1] else CHANGED) for found in session.connection().execute(scored)]
    table = pd.DataFrame([*rows, *map(tuple, session.execute(rejected))], columns=COLUMNS.split())
    table = table.astype(dict.fromkeys(("volume_cc", "reviewed_cc", "dice"), float) | {"patient_id": str})
    return table.sort_values(["acquired_at", "scan"], kind="stable")


def review_count(session: Session) -> tuple[object, ...]:
    """Return a value that changes whenever `reviewed_organs` does."""
    return tuple(session.execute(select(func.count(), func.sum(OrganAccuracy.reviewed_set_id))).one())
