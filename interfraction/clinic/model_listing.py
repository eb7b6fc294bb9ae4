"""The models as people are shown them."""

from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import joinedload

from interfraction.clinic.site_models import all_models, in_use
from interfraction.db.database import Database
from interfraction.db.models import Course, PatientModel, Plan
from interfraction.errors import InputError


def listing(database: Database, number: int | None = None) -> dict[str, list[dict[str, Any]]]:
    """`models --json`. With a number, just that site model."""
    with database.read() as session:
        site = [
            {
                "model": model.id,
                **{key: getattr(model, key) for key in ("site", "kind", "label", "state", "reason", "gate")},
                "in_use": in_use(session, model.site, model.kind) is model,
                "bundle": str(database.home.site_models / model.folder),
                **{key: getattr(model, key) for key in ("promoted_by", "rolled_back_by")},
                **{
                    key: (at := getattr(model, key)) and at.isoformat()
                    for key in ("begun_at", "promoted_at", "rolled_back_at")
                },
            }
            for model in all_models(session)
            if number in (None, model.id)
        ]
        if number and not site:
            raise InputError(f"There is no model {number}; `interfraction models` lists them.")
        with_patient = joinedload(PatientModel.plan).joinedload(Plan.course).joinedload(Course.patient)
        personal = [
            {
                "patient_id": model.plan.course.patient.dicom_id,
                "plan": model.plan.label,
                "reviews": len(model.reviews),
                **{key: getattr(model, key) for key in ("label", "state", "reason")},
                "bundle": str(database.home.patient_models / model.folder),
            }
            for model in session.scalars(select(PatientModel).options(with_patient).order_by(PatientModel.id))
            if not number
        ]
    return {"site": site, "personal": personal}
