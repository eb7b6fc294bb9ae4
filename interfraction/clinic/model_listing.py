"""The models as people are shown them."""

from typing import Any

from interfraction.clinic.site_models import in_use
from interfraction.db import views
from interfraction.db.database import Database
from interfraction.db.models import SiteModel
from interfraction.errors import InputError


def list_models(database: Database, number: int | None = None) -> dict[str, list[dict[str, Any]]]:
    """Describe the models as `models --json` does. With a number, only that site model is listed."""
    with database.read() as session:
        site = [
            {
                "model": model.id,
                **{key: getattr(model, key) for key in ("site", "kind", "label", "state", "reason")},
                "gate": model.measures,
                "in_use": in_use(session, model.site, model.kind) is model,
                "bundle": str(database.home.site_models / model.folder),
                **{key: getattr(model, key) for key in ("promoted_by", "rolled_back_by")},
                **{
                    key: (at := getattr(model, key)) and at.isoformat()
                    for key in ("begun_at", "promoted_at", "rolled_back_at")
                },
            }
            for model in session.every(SiteModel)
            if number in (None, model.id)
        ]
        if number and not site:
            raise InputError(f"There is no model {number}; `interfraction models` lists them.")
        personal = [
            {
                "patient_id": model.plan.course.patient.dicom_id,
                "plan": model.plan.label,
                "reviews": len(model.reviews),
                **{key: getattr(model, key) for key in ("label", "state", "reason")},
                "bundle": str(database.home.patient_models / model.folder),
            }
            for model in views.patient_models(session)
            if not number
        ]
    return {"site": site, "personal": personal}
