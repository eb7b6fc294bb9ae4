"""The versions of a scan's contours, and a person's approval of one."""

from collections.abc import Sequence
from dataclasses import dataclass

from interfraction.db import Database, deliveries
from interfraction.db.contours import grid_of_series, structures_of
from interfraction.db.models import Origin, Scan, StructureSet, now
from interfraction.db.views import find_scan
from interfraction.dicom_node.linking import settle
from interfraction.dicom_node.linking.accuracy import SAME_CONTOUR_DICE
from interfraction.errors import InputError
from interfraction.imaging.raster import mask_of
from interfraction.protocols import Protocol, Role, load_protocols
from interfraction.qa.metrics import overlap
from interfraction.qa.pairing import by_organ

COPIED_DICE = 0.97  # with the planning contours, in every organ: only the grid differs


@dataclass(frozen=True)
class Version:
    number: int
    contours: StructureSet
    is_approved: bool
    is_superseded: bool  # made by a run whose inputs have since changed


def versions_of(scan: Scan) -> list[Version]:
    """Oldest first. The same contours sent twice are one version."""
    truth, current = scan.series.truth, scan.result and scan.result.automatic
    received = [item for item in scan.series.structure_sets if item.origin == Origin.RECEIVED]
    distinct: dict[object, StructureSet] = {}
    for item in sorted([*(result.automatic for result in scan.results), *received], key=lambda item: item.id):
        key = item.digest if item in received else item.id
        if key not in distinct or item is truth:
            distinct[key] = item
    return [
        Version(number, item, item is truth, item not in received and item is not current)
        for number, item in enumerate(distinct.values(), start=1)
    ]


def remark_on(version: Version, scan: Scan, protocols: Sequence[Protocol]) -> str:
    """How a version stands to our contours, and whether it is only the plan's, which linacs send with their scans."""
    result = scan.result
    if version.contours.origin == Origin.ENGINE or result is None:
        return "Superseded." if version.is_superseded else ""
    organs, grid = (
        [row.organ for row in result.changes if row.role not in (Role.BODY, Role.AID)],
        grid_of_series(scan.series),
    )
    try:
        drawn = by_organ(structures_of(version.contours), protocols)
        masks = {name: mask_of(drawn[name], grid) for name in organs if name in drawn}
    except InputError as error:
        return str(error)

    def dice_with(other: StructureSet) -> dict[str, float]:
        shared = [item for item in structures_of(other) if item.name in masks and item.contours]
        return {item.name: overlap(masks[item.name], mask_of(item, grid))[0] or 0 for item in shared}

    ours, planned = dice_with(result.automatic), dice_with(result.placed)
    changed = [name for name, dice in ours.items() if dice < SAME_CONTOUR_DICE]
    if not ours:
        return "Shares no organ with the automatic contours."
    if changed and min(planned.values(), default=0) >= max(COPIED_DICE, min(ours.values())):
        return "Looks like a copy of the planning contours."
    return f"Differs from the automatic contours in {', '.join(changed)}." if changed else "As the automatic contours."


def checked_name(by: str) -> str:
    if not (0 < len(by := by.strip()) <= 64 and by.isprintable() and "\\" not in by):
        raise InputError("A reviewer's name is 1 to 64 characters, with no backslash.")
    return by


def approve(database: Database, scan_id: int, by: str, number: int | None = None) -> None:
    """Make a version the truth for its scan, in place of any other. With no number, there must be only one."""
    by = checked_name(by)
    with database.write() as session:
        scan = find_scan(session, scan_id)
        if scan.result is None:
            raise InputError(f"Scan {scan_id} is {scan.state}, so there is nothing to approve yet.")
        versions = versions_of(scan)
        if number is None and len(versions) > 1:
            raise InputError(f"Scan {scan_id} has {len(versions)} versions of its contours; choose one with --version.")
        if number is not None and not 1 <= number <= len(versions):
            raise InputError(f"Scan {scan_id} has no version {number}; `interfraction review {scan_id}` lists them.")
        chosen = versions[(number or 1) - 1]
        if chosen.is_superseded:
            raise InputError(f"Version {chosen.number} is superseded: the scan has been contoured again since.")
        _unapprove(scan)
        chosen.contours.reviewed_by, chosen.contours.reviewed_at = by, now()
        deliveries.queue_automatic(session, database.home.settings, scan, "approved", by)
        patient_id = scan.series.patient_id
    settle(database, patient_id, load_protocols(database.home.protocols).values(), None)


def withdraw(database: Database, scan_id: int) -> list[str]:
    """Leave the scan with no truth. Returns the destinations that already have the contours as approved."""
    with database.write() as session:
        scan = find_scan(session, scan_id)
        if (truth := scan.series.truth) is None:
            raise InputError(f"Scan {scan_id} has no approved contours.")
        _unapprove(scan)
        patient_id = scan.series.patient_id
        sent = {
            item.destination
            for item in scan.deliveries
            if item.sent_at and item.approved and item.structure_set is truth
        }
    settle(database, patient_id, load_protocols(database.home.protocols).values(), None)
    return sorted(sent)


def _unapprove(scan: Scan) -> None:
    for item in scan.series.structure_sets:
        item.reviewed_by = item.reviewed_at = None
    scan.series.patient.settle_at = now()
