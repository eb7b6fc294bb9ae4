"""Whether a series has all come."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

import numpy as np

from interfraction.clinic.linking.evidence import Evidence, frozen, identity_of, made_at
from interfraction.db import Session, catalogue
from interfraction.db.contours import store_grid
from interfraction.db.models import Listing, Series, StoredObject
from interfraction.errors import InputError
from interfraction.formats.dicom.slices import SHORTEST_SCAN_MM, Slice, digest_of, grid_of, heights_mm, order_slices

SHORTEST_PAUSE, PAUSE_IN_SLICES = timedelta(seconds=0.1), 4


def close_series(
    session: Session, series: Series, evidence: Evidence, silence: timedelta, quiet: timedelta
) -> timedelta:
    """Sum up a series' slices. It stops receiving when it has gone quiet, or has just what another object lists.

    DICOM has no end-of-series message, and the end of an association is none: some senders open one for each image.
    A CBCT that looks whole stops at the first pause, since a late slice supersedes its run. Returns the silence after
    which to look again.
    """
    objects = session.every(StoredObject, series_id=series.id)
    usable = [stored for stored in objects if not stored.set_aside]
    slices = [Slice(**frozen(stored.details["slice"])) for stored in usable]
    series.image_uids = sorted({item.uid for item in slices})
    series.problem = series.digest = series.details = series.phases = None
    if usable:
        series.frame_uid = slices[0].frame_uid
        series.plan_uids = sorted({uid for stored in usable for uid in stored.details["plan_uids"]})
        series.acquired_at = min(filter(None, map(made_at, usable)), default=None)
    try:
        _require_sound(series, objects)
        _require_as_listed(session, series)
        ordered = order_slices(slices)
    except InputError as error:
        series.problem = str(error)
        if len(session.every(Series, uid=series.uid)) > 1:
            series.problem += " Other slices of this series carry another patient ID."
    else:
        digests = {replace(item, digest=""): stored.digest for item, stored in zip(slices, usable, strict=True)}
        series.stack, series.digest = [digests[replace(item, digest="")] for item in ordered], digest_of(ordered)
        if not set(ordered) <= set(slices):  # it holds every phase of a 4D scan
            series.phases = sorted(set(digests.values()) - set(series.stack))
        store_grid(series, grid_of(ordered))
    is_as_listed = not series.problem and set(series.image_uids) in evidence.image_lists(series.frame_uid)
    enough = quiet
    if series.is_cbct and not series.problem and _looks_whole(ordered):
        pace = (series.received_at - objects[0].received_at) / len(objects)
        enough = min(max(SHORTEST_PAUSE, PAUSE_IN_SLICES * pace), quiet)
    series.receiving = not (silence >= enough or is_as_listed)
    series.doubted_until = None if silence >= quiet or is_as_listed else series.received_at + quiet
    return enough


def _looks_whole(ordered: Sequence[Slice]) -> bool:
    numbers = [item.number for item in ordered if item.number is not None]
    return min(numbers, default=1) <= 1 and np.ptp(heights_mm(ordered)) >= SHORTEST_SCAN_MM


def _require_as_listed(session: Session, series: Series) -> None:
    listing = session.first(Listing, patient_id=series.patient_id, series_uid=series.uid)
    if listing and (absent := catalogue.missing_uids(session, series.patient_id, listing.image_uids)):
        raise InputError(
            f"{len(absent)} of the {len(listing.image_uids)} slices that the archive lists have not come; pull again."
        )


def _require_sound(series: Series, objects: Sequence[StoredObject]) -> None:
    for stored in objects:
        if not stored.set_aside:
            identity_of(stored).require_same(identity_of(series), "A slice", "the rest of its series")
        elif stored.details.get("damaged") and stored.uid not in series.image_uids:
            raise InputError(f"A slice cannot be used. {stored.set_aside}")
    if not series.image_uids:
        raise InputError("The series has no usable slice; send it again.")
