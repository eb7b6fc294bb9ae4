"""Results against the reviewed contours of their scans."""

from collections.abc import Sequence
from dataclasses import asdict

from interfraction.db.contours import grid_of_series, structures_of
from interfraction.db.models import OrganAccuracy, Origin, Patient, Result, StoredStructureSet
from interfraction.errors import InputError
from interfraction.protocols import Protocol
from interfraction.qa.metrics import compare
from interfraction.qa.pairing import by_organ

SAME_CONTOUR_DICE = 0.999


def score_against_reviews(patient: Patient, protocols: Sequence[Protocol]) -> None:
    """Measure each result against the approved contours of its scan, if there are any."""
    for series in patient.series:
        if series.scan and (result := series.scan.result):
            truth = series.truth
            if truth is None:
                result.accuracies = []
            elif not result.accuracies or result.accuracies[0].reviewed_set_id != truth.id:
                try:
                    result.accuracies = _score(result, truth, protocols)
                except InputError as error:
                    result.accuracies = []
                    if truth.source:
                        truth.source.set_aside = str(error)


def reopen_on_new_versions(patient: Patient) -> None:
    """Void a decision if changed contours have come back from the planning system since."""
    for series in patient.series:
        if series.scan and (decision := series.scan.decision):
            known = {item.digest for item in series.structure_sets if item.stored_at <= decision.decided_at}
            if any(item.digest not in known for item in series.structure_sets):
                series.scan.reopen()


def _score(result: Result, truth: StoredStructureSet, protocols: Sequence[Protocol]) -> list[OrganAccuracy]:
    reviewed = by_organ(structures_of(truth), protocols)
    measured = {row.organ for row in result.measured}
    grid, rows = grid_of_series(result.scan.series), []
    for ours in structures_of(result.automatic):
        if ours.name in measured and ours.name in reviewed and ours.contours:
            metrics = asdict(compare(ours, reviewed[ours.name], grid))
            del metrics["shift_lps_mm"]
            is_same = (metrics["dice"] or 0) >= SAME_CONTOUR_DICE and not reviewed[ours.name].review
            rows.append(
                OrganAccuracy(
                    reviewed_set_id=truth.id,
                    organ=ours.name,
                    unchanged=truth.origin == Origin.ENGINE or is_same,
                    reviewed_volume_cc=metrics.pop("reference_volume_cc"),
                    **metrics,
                )
            )
    return rows
