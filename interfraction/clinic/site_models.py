"""The models of a site: which is in use for whom, and a person's promoting or rolling back of one."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import delete, func, select

from interfraction.db import Session
from interfraction.db.audit import AuditAction, record
from interfraction.db.columns import now
from interfraction.db.database import Database
from interfraction.db.models import Course, ModelState, PatientModel, Plan, Result, Scan, SiteModel
from interfraction.errors import InputError

SEGMENTATION, SYNTHESIS = KINDS = "unet", "cyclegan"


def all_models(session: Session) -> Sequence[SiteModel]:
    return session.scalars(select(SiteModel).order_by(SiteModel.id)).all()


def in_use(session: Session, site: str, kind: str, as_of: datetime | None = None) -> SiteModel | None:
    promoted = select(SiteModel).filter_by(site=site, kind=kind, state=ModelState.PROMOTED)
    return session.scalar(
        promoted.where(SiteModel.promoted_at <= (as_of or now())).order_by(SiteModel.promoted_at.desc())
    )


def models_of(session: Session, course: Course) -> dict[str, SiteModel]:
    """By kind. A course keeps those of its first result, so that its trends compare like with like."""
    results = select(func.min(Result.contoured_at)).join(Scan).join(Plan, Scan.plan_id == Plan.id)
    began_at = session.scalar(results.where(Plan.course_id == course.id))
    return {kind: model for kind in KINDS if (model := in_use(session, course.site, kind, began_at))}


def promote(database: Database, number: int, by: str) -> None:
    with database.write() as session:
        if (model := session.get(SiteModel, number)) is None:
            raise InputError(f"There is no model {number}; `interfraction models` lists them.")
        if model.state != ModelState.PROPOSED:
            raise InputError(f"Model {number} is {model.state}, and only one that passed the gate can be promoted.")
        rival = in_use(session, model.site, model.kind)
        if model.rival_id != (rival and rival.id):
            raise InputError(
                f"The engine has changed since model {number} was gated; run `interfraction retrain --again`."
            )
        model.state, model.promoted_by, model.promoted_at = ModelState.PROMOTED, by, now()
        record(session, by, AuditAction.PROMOTED, detail=f"Model {number}")


def roll_back(database: Database, site: str, kind: str, by: str, number: int | None = None) -> tuple[int, int | None]:
    """Returns the number of the model that is withdrawn, and of the one that takes its place."""
    with database.write() as session:
        if (model := in_use(session, site, kind)) is None:
            raise InputError(f"The {site} site has no {kind} model in use.")
        if number not in (None, model.id):
            raise InputError(f"Model {number} is no longer the one in use.")
        model.state, model.rolled_back_by, model.rolled_back_at = ModelState.ROLLED_BACK, by, now()
        record(session, by, AuditAction.ROLLED_BACK, detail=f"Model {model.id}")
        # Personal models that started from it are trained again.
        for heir in session.scalars(select(PatientModel).filter_by(started_from=model.id)):
            heir.plan.course.patient.reconcile_at = now()
        session.execute(delete(PatientModel).filter_by(started_from=model.id))
        session.flush()
        earlier = in_use(session, site, kind)
        return model.id, earlier.id if earlier else None
