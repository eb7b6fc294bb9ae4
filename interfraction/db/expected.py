"""The plan that a worker is likeliest to need next."""

from pathlib import Path

from sqlalchemy import select

from interfraction.clinic.contouring.claims import DEAD_AFTER, PlanInputs, models_for, plan_inputs
from interfraction.db.columns import now
from interfraction.db.database import Database
from interfraction.db.models import Course, Plan, Series


def expected_plan(database: Database, known: object) -> tuple[object, PlanInputs, tuple[Path, ...]] | None:
    """The newest plan of the patient whose slices came last, a scan's or the plan's own. None if that is `known`."""
    latest = (
        select(Series.patient_id)
        .where(Series.received_at > now() - 10 * DEAD_AFTER)
        .order_by(Series.received_at.desc())
    )
    plans = select(Plan).join(Course).join(Series, Plan.series_id == Series.id).where(Plan.problem.is_(None))
    plans = plans.where(Course.patient_id == latest.limit(1).scalar_subquery())
    with database.read() as session:
        plan = session.scalar(plans.order_by(Series.acquired_at.desc().nulls_last(), Plan.id.desc()).limit(1))
        if plan is None or (key := (plan.series.digest, plan.structure_set.digest, plan.organ_choices)) == known:
            return None
        return key, plan_inputs(session, plan), models_for(session, database.home, plan)
