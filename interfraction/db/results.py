"""Storing a fraction's result."""

from dataclasses import asdict
from typing import Any

from interfraction.db.columns import now
from interfraction.db.contours import set_row
from interfraction.db.database import Database
from interfraction.db.deliveries import queue_automatic
from interfraction.db.doses import owe_doses
from interfraction.db.models import Finding, OrganChange, Origin, Result, State
from interfraction.db.trends import judge_lasting
from interfraction.db.work import Job, claimed
from interfraction.pipeline.stages import Contoured
from interfraction.protocols import load_protocols
from interfraction.qa.action_levels import Measured


def store_result(database: Database, job: Job, contoured: Contoured, report: dict[str, Any]) -> bool:
    """Store all of a result in one transaction. False if the job has lost its claim, and nothing was stored."""
    with database.write() as session:
        scan = claimed(session, job)
        if scan is None:
            return False
        series = scan.series
        result = Result(
            inputs=scan.inputs,
            folder=job.ticket,
            sct_series_uid=report["sct_series_uid"],
            engine=f"{report['engine']} {report['version']}",
            device=report["device"],
            match_source=report["match"]["source"],
            outline_mm=contoured.outline_mm,
            changes=[_change_row(measured) for measured in contoured.measured],
            findings=[
                Finding(**asdict(finding) | {"severity": int(finding.severity)}) for finding in contoured.findings
            ],
        )
        result.automatic = set_row(series, Origin.ENGINE, result.engine, "Automatic", contoured.structures)
        result.placed = set_row(series, Origin.PLACED, result.engine, "Plan, placed rigidly", contoured.planned)
        scan.reopen()
        scan.results.append(result)
        scan.move_to(State.DONE)
        scan.attempts = 0
        if scan.plan:
            judge_lasting(session, scan.plan.course, load_protocols(database.home.protocols).values())
            owe_doses(session, scan.plan.course)
        if not series.truth:
            queue_automatic(session, database.home.settings, scan, "contoured", "automatic")
        # Reviewed contours may be waiting to be compared with this result.
        series.patient.settle_at = now()
        return True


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
