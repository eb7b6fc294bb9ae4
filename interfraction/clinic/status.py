"""Every scan as `status` gives it. Rows are read as plain tuples, since there may be tens of thousands."""

from collections import defaultdict
from typing import Any

from sqlalchemy import Select, and_, or_, select, true

from interfraction.db import Session
from interfraction.db.models import (
    Course,
    DailyDose,
    Decision,
    Export,
    Fraction,
    OrganChange,
    Patient,
    Result,
    Scan,
    Series,
    State,
    StoredFinding,
    StoredStructureSet,
)
from interfraction.db.views import stands
from interfraction.formats.layout import RTSTRUCT, SCT
from interfraction.qa.findings import Severity
from interfraction.settings import Home

ORGAN_FIELDS = (
    *("role", "volume_cc", "planned_volume_cc", "truncated"),
    *("shift_from_plan_mm", "dice_to_plan", "smbd_to_plan_mm", "hd95_to_plan_mm", "confidence"),
)


def statuses(
    session: Session, home: Home, patient: Patient | None = None, with_organs: bool = True
) -> list[dict[str, Any]]:
    """In order of acquisition. A running scan shows its contours as soon as they are stored."""
    wanted = Series.patient_id == patient.id if patient else true()
    shown = or_(stands(), and_(Result.scan_id == Scan.id, Result.folder == Scan.ticket))

    def of_scans(*columns: Any) -> Select[Any]:
        return select(Scan.id, *columns).select_from(Scan).join(Series).where(wanted)

    def by_scan(query: Select[Any]) -> dict[int, list[Any]]:
        found = defaultdict(list)
        for row in session.connection().execute(query).all():
            found[row[0]].append(row[1:])
        return found

    changes = of_scans(OrganChange.organ, *(getattr(OrganChange, name) for name in ORGAN_FIELDS)).join(Result, shown)
    organs = by_scan(changes.join(OrganChange).order_by(OrganChange.id)) if with_organs else defaultdict(list)
    noted = (
        of_scans(StoredFinding.code, StoredFinding.severity, StoredFinding.message, StoredFinding.organ)
        .join(Result, shown)
        .join(StoredFinding)
    )
    findings = by_scan(noted.order_by(StoredFinding.severity.desc(), StoredFinding.id))
    sent = of_scans(Export.destination, Export.state, Export.approved, Export.reason, Export.sent_at)
    deliveries = by_scan(sent.join(Export, Export.scan_id == Scan.id).order_by(Export.id))
    reviewed = of_scans(StoredStructureSet.reviewed_by).join(
        StoredStructureSet, StoredStructureSet.series_id == Series.id
    )
    reviewers = by_scan(
        reviewed.where(StoredStructureSet.reviewed_at.is_not(None)).order_by(
            StoredStructureSet.reviewed_at, StoredStructureSet.id
        )
    )
    scans = (
        of_scans(
            *(Scan.state, Scan.reason, Scan.plan_dose, Patient.dicom_id, Series.uid, Series.acquired_at, Course.site),
            *(Fraction.number, Fraction.planned, Fraction.scan_day, Decision.choice),
            *(Result.folder, Result.contoured_at, Result.engine, Result.device, Result.match_source),
            *(DailyDose.is_pending, DailyDose.problem, DailyDose.depth_mm),
        )
        .join(Patient)
        .outerjoin(Fraction, Scan.fraction_id == Fraction.id)
        .outerjoin(Course, Fraction.course_id == Course.id)
        .outerjoin(Result, shown)
        .outerjoin(DailyDose, DailyDose.result_id == Result.id)
        .outerjoin(Decision, (Decision.scan_id == Scan.id) & ~Decision.void & (Scan.state == State.DONE))
    )
    return [
        _status(row, str(home.results))
        | {
            "approved_by": reviewers[row.id][-1][0] if row.id in reviewers else None,
            "deliveries": [
                {
                    "destination": to,
                    "state": state,
                    "approved": approved,
                    "reason": reason,
                    "sent_at": at and at.isoformat(),
                }
                for to, state, approved, reason, at in deliveries[row.id]
            ],
            "organs": {values[0]: dict(zip(ORGAN_FIELDS, values[1:], strict=True)) for values in organs[row.id]},
            "findings": [
                {"code": code, "severity": Severity(severity).name.lower(), "message": message, "organ": organ}
                for code, severity, message, organ in findings[row.id]
            ],
        }
        for row in session.connection().execute(scans.order_by(Series.acquired_at, Scan.id)).all()
    ]


def _status(row: Any, results: str) -> dict[str, Any]:
    dose = {"is_owed": row.is_pending, "problem": row.problem, "depth_change_mm": row.depth_mm}
    return {
        "scan": row.id,
        "patient_id": row.dicom_id,
        "series_uid": row.uid,
        "acquired_at": row.acquired_at and row.acquired_at.isoformat(),
        "site": row.site,
        "fraction": row.number or row.scan_day,
        "fraction_is_recorded": bool(row.number),
        "fractions_planned": row.planned,
        "scan_day": row.scan_day,
        "state": row.state,
        "reason": row.reason,
        "plan_dose": row.plan_dose and {key: row.plan_dose[key] for key in ("max_gy", "problem")},
        "dose": None if row.is_pending is None else dose,
        "decision": row.choice,
        "contoured_at": row.contoured_at and row.contoured_at.isoformat(),
        "rtstruct": row.folder and f"{results}/{row.folder}/{RTSTRUCT}",
        "sct": f"{results}/{row.folder}/{SCT}" if row.state == State.DONE else None,
        "engine": row.engine,
        "device": row.device,
        "match": row.match_source,
    }
