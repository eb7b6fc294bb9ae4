"""Second exports of a series: the same pixels from the same moment, under new UIDs."""

from interfraction.clinic.linking.evidence import Evidence
from interfraction.db import Session
from interfraction.db.models import Patient, Series


def reconcile_repeats(session: Session, patient: Patient, evidence: Evidence) -> dict[Series, Series]:
    """Return each repeat with the export that stands for it. If that changes, the scan moves to it."""
    planning_frames = {series.frame_uid for series in patient.series if not series.is_cbct}
    drawn_on = {uid for _, stored in evidence.structure_sets for uid in stored.details["series_uids"]}

    def claim(series: Series) -> tuple[bool, ...]:
        is_matched = series.frame_uid in planning_frames or any(
            reg.links(series.frame_uid, frame_uid) for reg in evidence.regs for frame_uid in planning_frames
        )
        return _has_result(series) and bool(series.truth), is_matched, _has_result(series), series.uid in drawn_on

    exports: dict[object, list[Series]] = {}
    for series in patient.series:
        if series.digest:
            exports.setdefault((series.digest, series.acquired_at, series.is_cbct), []).append(series)
    repeats: dict[Series, Series] = {}
    for same in (same for same in exports.values() if same[1:]):
        first, *rest = sorted(same, key=claim, reverse=True)
        repeats |= dict.fromkeys(rest, first)
        finished = next(filter(_has_result, rest), None)
        if finished and finished.scan and not _has_result(first):
            first.scan = None
            session.flush()
            finished.scan.series = first
    return repeats


def lie_alike(repeat: Series, first: Series) -> bool:
    """Say whether contours drawn on one export of a CBCT hold on another."""
    return repeat.is_cbct and repeat.grid == first.grid


def _has_result(series: Series) -> bool:
    return bool(series.scan and series.scan.results)
