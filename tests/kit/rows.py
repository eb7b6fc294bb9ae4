"""A database with something in every table."""

from sqlalchemy import select

from interfraction.clinic.export import queue
from interfraction.clinic.intake.pulling import note_listing
from interfraction.clinic.lookup import find_patient, find_scan
from interfraction.db import accuracy
from interfraction.db.columns import Base
from tests.kit.coarse import Case, ct_series
from tests.kit.objects import record, rtdose, rtplan, rtstruct


def treat(clinic, **identity):
    case = Case(ct_series(**identity))
    plan = rtplan(case.rs)
    clinic.take(*case.plan_objects, plan, rtdose(case.ct, plan, 1, "FRACTION"), record(plan, "20260309", 3), *case.cbct)
    clinic.take(rtstruct(case.cbct), reviewed_by="Physicist")
    scan = clinic.work()[-1]
    with clinic.database.write() as session:
        queue.queue_export(session, find_scan(session, scan["scan"]), "aria", "Physicist")
        patient = find_patient(session, scan["patient_id"])
    note_listing(clinic.database, patient.id, "1.2.3", {"1.2.3.4"})
    return clinic.status()


def all_rows(clinic):
    with clinic.database.read() as session:
        return {
            name: [dict(row) for row in session.execute(select(table).order_by(table.c.id)).mappings()]
            for name, table in Base.metadata.tables.items()
        }


def reviewed_organs(clinic):
    with clinic.database.read() as session:
        return list(accuracy.reviewed_organs(session).itertuples())
