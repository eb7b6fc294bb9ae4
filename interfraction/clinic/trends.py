"""A course's days are gathered here for its trends."""

from collections.abc import Iterable

from interfraction.clinic.findings import has_finding
from interfraction.db.models import Scan
from interfraction.qa.findings import Code
from interfraction.qa.trends import Day, OrganDay


def days_of(scans: Iterable[Scan]) -> list[Day]:
    """Return a day for each scan that describes its fraction, unless its registration failed."""
    days = []
    for scan in scans:
        if scan.is_trended and (result := scan.result) and not has_finding(result, Code.REGISTRATION_FAILED):
            assert scan.fraction and scan.series.acquired_at and scan.plan
            organs = {
                row.organ: OrganDay(
                    row.role,
                    row.volume_cc,
                    row.planned_volume_cc,
                    row.truncated,
                    row.shift_from_plan_mm,
                    row.dice_to_plan,
                )
                for row in result.measured
            }
            about = scan.fraction.scan_day, scan.series.acquired_at, scan.plan.id, result.engine, result.outline_mm
            days.append(Day(scan.id, result.id, *about, organs, scan.rtplan))
    return days
