"""Whether a series has all come."""

from collections.abc import Sequence

from interfraction.db import Session, catalogue
from interfraction.db.contours import store_grid
from interfraction.db.models import Series, StoredObject
from interfraction.dicom.slices import Slice, digest_of, grid_of, order_slices
from interfraction.dicom_node.linking.evidence import Evidence, frozen, identity_of, made_at
from interfraction.errors import InputError


def close_series(session: Session, series: Series, evidence: Evidence, is_quiet: bool) -> None:
    """Sum up a series' slices. It stops receiving when it has gone quiet, or has just what another object lists.

    DICOM has no end-of-series message, and the end of an association is none: some senders open one for each image.
    """
    objects = catalogue.slices_of(session, series)
    usable = [stored for stored in objects if not stored.set_aside]
    slices = [Slice(**frozen(stored.details["slice"])) for stored in usable]
    series.image_uids = sorted({item.uid for item in slices})
    series.problem = series.digest = None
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
        if len(catalogue.series_by_uid(session, series.uid)) > 1:
            series.problem += " Other slices of this series carry another patient ID."
    else:
        digests = {item: stored.digest for item, stored in zip(slices, usable, strict=True)}
        series.stack, series.digest = [digests[item] for item in ordered], digest_of(ordered)
        store_grid(series, grid_of(ordered))
    is_as_listed = not series.problem and set(series.image_uids) in evidence.image_lists(series.frame_uid)
    series.receiving = not (is_quiet or is_as_listed)


def _require_as_listed(session: Session, series: Series) -> None:
    listing = catalogue.listing_of(session, series.patient_id, series.uid)
    if listing and (absent := catalogue.not_come(session, series.patient_id, listing.image_uids)):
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
