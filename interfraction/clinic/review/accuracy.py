"""Results against the reviewed contours of their scans."""

from collections.abc import Mapping
from dataclasses import asdict

from interfraction.db.contours import grid_of_series, structures_of
from interfraction.db.models import OrganAccuracy, Origin, Patient, Result
from interfraction.imaging.structures import Structure
from interfraction.qa.metrics import compare

SAME_CONTOUR_DICE = 0.999


def reopen_on_new_versions(patient: Patient) -> None:
    """Void a decision if changed contours have come back from the planning system since."""
    for series in patient.series:
        if series.scan and (decision := series.scan.decision):
            known = {item.digest for item in series.structure_sets if item.stored_at <= decision.decided_at}
            if any(item.digest not in known for item in series.structure_sets):
                series.scan.reopen("Changed contours have come back from another system.")


def score_against(result: Result, approved: Mapping[str, Structure]) -> list[OrganAccuracy]:
    """Measure each of our contours against the approved one of the same organ."""
    if (truth := result.scan.series.truth) is None:
        return []
    measured, grid, rows = {row.organ for row in result.measured}, grid_of_series(result.scan.series), []
    for ours in structures_of(result.automatic):
        if ours.name in measured and ours.name in approved and ours.contours:
            metrics = asdict(compare(ours, approved[ours.name], grid))
            del metrics["shift_lps_mm"]
            is_same = (metrics["dice"] or 0) >= SAME_CONTOUR_DICE and not approved[ours.name].review
            metrics.update(reviewed_volume_cc=metrics.pop("reference_volume_cc"), reviewed_set_id=truth.id)
            rows.append(OrganAccuracy(organ=ours.name, unchanged=truth.origin == Origin.ENGINE or is_same, **metrics))
    return rows
