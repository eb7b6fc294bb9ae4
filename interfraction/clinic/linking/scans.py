"""Which series are scans, and whether each is receiving, held or owed a result."""

import hashlib
import json
from collections.abc import Container, Sequence

from interfraction.clinic.linking.evidence import Evidence, identity_of
from interfraction.clinic.linking.plan_choice import choose_plan
from interfraction.db import Session
from interfraction.db.models import Patient, Plan, Scan, Series, State
from interfraction.errors import InputError
from interfraction.formats.dicom.reg import choose_reg


def update_scans(
    session: Session, patient: Patient, plans: Sequence[Plan], evidence: Evidence, repeats: Container[Series]
) -> None:
    for series in patient.series:
        # A CT that is neither a CBCT nor a plan's is listed too, so that a linac with a new model name is noticed.
        unclaimed = not series.receiving and all(plan.series is not series for plan in plans)
        is_scan = (series.is_cbct or unclaimed) and series not in repeats and not series.dismissed
        if not is_scan and not (series.scan and series.scan.results):
            series.scan = None
            continue
        if series.scan is None:
            series.scan = Scan(state=State.RECEIVING)
            session.flush()
        scan = series.scan
        if series.receiving:
            scan.inputs = None
            scan.move_to(State.RECEIVING)
            continue
        try:
            inputs = _link(session, scan, plans, evidence)
        except InputError as error:
            scan.inputs = None
            scan.move_to(State.HELD, str(error))
            continue
        if inputs != scan.inputs:
            scan.inputs, scan.attempts = inputs, 0
            scan.move_to(State.DONE if scan.results and scan.results[-1].inputs == inputs else State.QUEUED)


def _link(session: Session, scan: Scan, plans: Sequence[Plan], evidence: Evidence) -> str:
    """Give a scan its plan and its REG, and return a hash of all that its result depends on."""
    series = scan.series
    if not series.is_cbct:
        raise InputError(
            f"A CT from {series.model or 'an unnamed model'!r}, which is not a known CBCT. If it is a planning CT, "
            "send its structure set; if it is a CBCT, add the model to node.cbct_models, or use `resolve --cbct`."
        )
    if not series.patient.dicom_id:
        raise InputError("The scan has no patient ID; correct it at the source and send it again.")
    try:
        if series.acquired_at is None:
            raise InputError("The scan has no date, so its fraction is unknown; correct it at the source.")
        plan = choose_plan(session, scan, plans, evidence)
        if not scan.same_patient:
            identity_of(series).require_same(identity_of(plan.series), "The scan", "the plan")
    except InputError as error:
        scan.plan = None
        raise InputError(" ".join(filter(None, (series.problem, str(error))))) from error
    scan.plan = plan
    if problem := series.problem or plan.problem:
        raise InputError(problem)
    images = set(series.image_uids)
    reg = choose_reg(evidence.regs, series.frame_uid, images, plan.series.frame_uid)
    scan.reg = evidence.regs[reg] if reg else None
    patient = reg.identity if reg and scan.same_patient else identity_of(series)
    match = reg.treatment_match(patient, series.frame_uid, images, plan.series.frame_uid) if reg else None
    inputs = [
        series.digest,
        plan.series.digest,
        plan.structure_set.digest,
        plan.organ_choices,
        None if match is None else match.round(6).tolist(),
    ]
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
