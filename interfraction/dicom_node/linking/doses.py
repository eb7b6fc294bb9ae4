"""The planned dose that goes with each scan."""

from typing import Any

from interfraction.db.models import Patient, Scan
from interfraction.dicom.plan_dose import add_doses, choose_doses
from interfraction.dicom.rtdose import read_rtdose
from interfraction.dicom_node.archive import read_archived
from interfraction.dicom_node.linking.evidence import Evidence, identity_of
from interfraction.dicom_node.linking.plans import rtplans_on
from interfraction.errors import InputError
from interfraction.settings import Home


def choose_plan_doses(home: Home, patient: Patient, evidence: Evidence) -> None:
    """Files are read only when the choice is a new one."""
    scans = [series.scan for series in patient.series if series.scan]
    summed = {tuple(scan.plan_dose["digests"]): scan.plan_dose for scan in scans if scan.plan_dose}
    for scan in scans:
        try:
            digests = _choose(scan, evidence)
        except InputError as error:
            scan.plan_dose = {"digests": [], "max_gy": None, "problem": str(error)}
            continue
        if digests not in summed:
            summed[digests] = _sum_up(home, digests)
        scan.plan_dose = summed[digests]


def _choose(scan: Scan, evidence: Evidence) -> tuple[str, ...]:
    if scan.plan is None:
        raise InputError("The scan has no plan.")
    own = rtplans_on(scan.plan.structure_set, evidence)
    others = set(evidence.rtplans) - {rtplan.uid for rtplan in own}
    chosen = choose_doses(evidence.doses, own, others, scan.series.plan_uids, scan.plan.series.frame_uid)
    for dose in chosen:
        identity_of(scan.plan.series).require_same(dose.identity, "The plan", "its RT Dose")
    return tuple(evidence.doses[dose].digest for dose in chosen)


def _sum_up(home: Home, digests: tuple[str, ...]) -> dict[str, Any]:
    try:
        total = add_doses(read_rtdose(read_archived(home, digest))[1] for digest in digests)
    except InputError as error:
        return {"digests": list(digests), "max_gy": None, "problem": str(error)}
    except OSError as error:
        return {"digests": [], "max_gy": None, "problem": f"The RT Dose cannot be read: {error.strerror}."}
    return {"digests": list(digests), "max_gy": float(total.array.max()), "problem": None}
