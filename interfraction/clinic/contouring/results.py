"""Storing a fraction's result: its contours as soon as they are made, and then the rest."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from interfraction.clinic.contouring.claims import ScanClaim, claimed, discard_drafts
from interfraction.clinic.dose_tracking.schedule import schedule_doses
from interfraction.clinic.export.queue import queue_automatic
from interfraction.clinic.trends import judge_systematic_changes
from interfraction.db.columns import now
from interfraction.db.contours import set_row
from interfraction.db.database import Database
from interfraction.db.models import OrganChange, Origin, Result, State, StoredFinding
from interfraction.pipeline.stages import Contoured
from interfraction.protocols import load_protocols
from interfraction.qa import findings
from interfraction.qa.action_levels import Measured


def store_contours(database: Database, job: ScanClaim, contoured: Contoured, report: dict[str, Any]) -> bool:
    """A draft of the result, in one transaction. False if the job has lost its claim, and nothing was stored."""
    with database.write() as session:
        if (scan := claimed(session, job)) is None:
            return False
        discard_drafts(session, scan)
        result = Result(
            inputs="",
            sct_series_uid="",
            folder=job.ticket,
            engine=f"{report['engine']} {report['version']}",
            device=report["device"],
            match_source=report["match"]["source"],
            outline_mm=contoured.outline_mm,
            changes=[_change_row(measured) for measured in contoured.measured],
            findings=_finding_rows(contoured.findings),
        )
        result.automatic = set_row(scan.series, Origin.ENGINE, result.engine, "Automatic", contoured.structures)
        result.placed = set_row(scan.series, Origin.PLACED, result.engine, "Plan, placed rigidly", contoured.planned)
        scan.results.append(result)
        return True


def finish(database: Database, job: ScanClaim, found: Sequence[findings.Finding], sct_series_uid: str) -> bool:
    """Make the draft the scan's result. False if the job has lost its claim."""
    with database.write() as session:
        scan = claimed(session, job)
        if scan is None or (result := scan.draft) is None:
            return False
        result.inputs, result.sct_series_uid, result.findings = scan.inputs or "", sct_series_uid, _finding_rows(found)
        scan.reopen()
        scan.move_to(State.DONE)
        scan.attempts = 0
        if scan.plan:
            judge_systematic_changes(session, scan.plan.course, load_protocols(database.home.protocols).values())
            schedule_doses(session, scan.plan.course)
        if not scan.series.truth:
            queue_automatic(session, database.home.settings, scan, "contoured", "automatic")
        # Reviewed contours may be waiting to be compared with this result.
        scan.series.patient.reconcile_at = now()
        return True


def _finding_rows(found: Sequence[findings.Finding]) -> list[StoredFinding]:
    return [StoredFinding(**asdict(finding) | {"severity": int(finding.severity)}) for finding in found]


def _change_row(measured: Measured) -> OrganChange:
    change = measured.change
    return OrganChange(
        organ=measured.name,
        role=measured.role,
        volume_cc=measured.volume_cc,
        planned_volume_cc=measured.planned_volume_cc,
        truncated=measured.truncated,
        shift_from_plan_mm=change.centroid_shift_mm if change and not measured.truncated else None,
        dice_to_plan=change.dice if change else None,
        smbd_to_plan_mm=change.smbd_mm if change else None,
        hd95_to_plan_mm=change.hd95_mm if change else None,
        confidence=measured.confidence,
    )
