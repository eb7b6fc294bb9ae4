"""The planned dose that goes with each scan."""

from typing import Any

from interfraction.clinic.images import plan_dose
from interfraction.clinic.linking.evidence import Evidence, identity_of
from interfraction.clinic.linking.plans import rtplans_on
from interfraction.db.models import Patient, Scan
from interfraction.errors import InputError
from interfraction.formats.dicom.plan_dose import choose_doses
from interfraction.formats.dicom.rtdose import RtDose
from interfraction.settings import Home


def choose_plan_doses(home: Home, patient: Patient, evidence: Evidence) -> None:
    """Give each scan the RT Doses of its plan, or the reason for none. Only a new choice reads files."""
    scans = [series.scan for series in patient.series if series.scan]
    summed = {tuple(scan.plan_dose["digests"]): scan.plan_dose for scan in scans if scan.plan_dose}
    for scan in scans:
        found: dict[str, Any]
        try:
            chosen = _choose(scan, evidence)
        except InputError as error:
            chosen, found = [], {"digests": [], "max_gy": None, "problem": str(error)}
        else:
            digests = tuple(evidence.doses[dose].digest for dose in chosen)
            found = summed[digests] = summed.get(digests) or _sum_up(home, digests)
        scan.plan_dose = found | {"rtplans": _rtplans(scan, chosen, evidence)}


def _rtplans(scan: Scan, doses: list[RtDose], evidence: Evidence) -> list[str]:
    """The digests of the RT Plans that the scan may have been treated with."""
    own = [rtplan.uid for rtplan in rtplans_on(scan.plan.structure_set, evidence)] if scan.plan else []
    for uids in ([dose.plan_uid for dose in doses[:1]], scan.series.plan_uids, own):
        if found := [evidence.rtplan_digests[uid] for uid in uids if uid in evidence.rtplan_digests]:
            return found
    return []


def _choose(scan: Scan, evidence: Evidence) -> list[RtDose]:
    if scan.plan is None:
        raise InputError("The scan has no plan.")
    own = rtplans_on(scan.plan.structure_set, evidence)
    others = set(evidence.rtplans) - {rtplan.uid for rtplan in own}
    chosen = choose_doses(evidence.doses, own, others, scan.series.plan_uids, scan.plan.series.frame_uid)
    for dose in chosen:
        identity_of(scan.plan.series).require_same(dose.identity, "The plan", "its RT Dose")
    return chosen


def _sum_up(home: Home, digests: tuple[str, ...]) -> dict[str, Any]:
    try:
        total = plan_dose(home, digests)
    except InputError as error:
        return {"digests": list(digests), "max_gy": None, "problem": str(error)}
    except OSError as error:
        return {"digests": [], "max_gy": None, "problem": f"The RT Dose cannot be read: {error.strerror}."}
    return {"digests": list(digests), "max_gy": float(total.array.max()), "problem": None}
