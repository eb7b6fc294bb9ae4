"""A scan's treatment match is checked here against its other REGs and against the record's couch position."""

import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from interfraction.clinic.course import Treatment
from interfraction.clinic.linking.evidence import Evidence
from interfraction.db.contours import grid_of_series
from interfraction.db.models import Scan
from interfraction.errors import InputError
from interfraction.formats.dicom.reg import rank_regs
from interfraction.imaging.grid import transform_points
from interfraction.qa.findings import Finding, Message

DIFFERENT_MM, COUCH_MM = 2.0, 3.0
_CORRECTED_EXPORT = re.compile(r"option\s*3", re.IGNORECASE)  # XVI's series description


def check_match(scan: Scan, source: str, treatment: Treatment | None, evidence: Evidence) -> Iterator[Finding]:
    """Yield what puts a scan's match in doubt. `source` says where its result took the match from."""
    series, details = scan.series, scan.series.details or {}
    assert scan.plan
    if source == "images":
        yield Message.NO_MATCH()
    elif source == "frame" and "xvi" in series.model.casefold():
        yield from () if _CORRECTED_EXPORT.search(details.get("description", "")) else [Message.MATCH_UNCONFIRMED()]
    if source != "reg":
        return
    plan_frame, matches = scan.plan.series.frame_uid, []
    linking = [reg for reg in evidence.regs if reg.links(series.frame_uid, plan_frame)]
    rtplan = evidence.rtplans.get(scan.rtplan or "")
    has_couch = treatment and treatment.couch_mm and details.get("couch_mm") and rtplan and rtplan.isocentre_mm
    if not (linking[1:] or has_couch):
        return
    images, grid = set(series.image_uids), grid_of_series(series)
    for reg in rank_regs(linking, series.frame_uid, images, plan_frame):
        with suppress(InputError):
            matches.append(reg.treatment_match(reg.identity, series.frame_uid, images, plan_frame))
    around = grid.centre_mm + 50 * np.vstack([np.eye(3), -np.eye(3)])  # so that a turn counts too
    placed = [transform_points(match, around) for match in matches]
    if (
        apart_mm := max((np.linalg.norm(other - placed[0], axis=1).max() for other in placed), default=0)
    ) > DIFFERENT_MM:
        yield Message.OTHER_MATCH(mm=apart_mm)
    if placed and treatment and rtplan and has_couch:
        # A CBCT is centred on the isocentre, so the match says how far the couch had to move. The axes' signs and
        # order differ with the patient's position, and makers count the height either way, so only sizes are compared.
        wanted_mm = np.sort(np.abs(placed[0].mean(0) - rtplan.isocentre_mm))
        moves = (np.subtract(treatment.couch_mm or (), np.multiply(details["couch_mm"], (1, 1, up))) for up in (1, -1))
        if (off_mm := min(np.linalg.norm(np.sort(np.abs(move)) - wanted_mm) for move in moves)) > COUCH_MM:
            yield Message.COUCH_DIFFERS(mm=off_mm)
