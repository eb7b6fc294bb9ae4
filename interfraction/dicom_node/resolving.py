"""A person's answer to a held or failed scan."""

from collections.abc import Mapping

from interfraction.db import Database, Session
from interfraction.db.models import Plan, Scan, State
from interfraction.dicom_node.linking import settle
from interfraction.errors import InputError
from interfraction.protocols import load_protocols, match_structures


def find_scan(session: Session, scan_id: int) -> Scan:
    scan = session.get(Scan, scan_id)
    if scan is None:
        raise InputError(f"There is no scan {scan_id}; `interfraction status` lists them.")
    return scan


def plans_for(scan: Scan) -> list[Plan]:
    return [plan for course in scan.series.patient.courses for plan in course.plans]


def resolve(
    database: Database,
    scan_id: int,
    plan_id: int | None = None,
    organs: Mapping[str, str] | None = None,
    dismiss: bool = False,
) -> None:
    """Record the answer, and look at the scan afresh: a failed one is queued again."""
    protocols = list(load_protocols(database.home.protocols).values())
    with database.write() as session:
        scan = find_scan(session, scan_id)
        if plan_id is not None:
            chosen = [plan for plan in plans_for(scan) if plan.id == plan_id]
            if not chosen:
                raise InputError(f"This patient has no plan {plan_id}; `interfraction resolve {scan_id}` lists them.")
            scan.plan, scan.plan_is_chosen = chosen[0], True
        if organs:
            if scan.plan is None:
                raise InputError("The scan has no plan yet; choose one with --plan.")
            choices = scan.plan.organ_choices | dict(organs)
            match_structures([(row.name, row.kind) for row in scan.plan.structure_set.contours], protocols, choices)
            scan.plan.organ_choices = choices
        if dismiss and scan.results:
            raise InputError("The scan has been contoured, so it cannot be dismissed.")
        scan.series.dismissed = dismiss
        if scan.state in (State.HELD, State.FAILED):
            scan.inputs = None
        patient_id = scan.series.patient_id
    settle(database, patient_id, protocols, None)
