"""Deliveries to a peer."""

import logging

from pydicom import uid

from interfraction.db import Database, deliveries
from interfraction.db.columns import now
from interfraction.db.models import Delivery, DeliveryState
from interfraction.db.views import find_scan
from interfraction.dicom_node.export.parcel import SOP_CLASSES, Parcel
from interfraction.dicom_node.scu import send
from interfraction.errors import InputError, InterfractionError, PeerError, PeerRefusalError, log_fault

logger = logging.getLogger(__name__)


def export_to(database: Database, scan_id: int, peer: str, by: str) -> Delivery:
    """Record that a scan is owed to a peer, and try at once. What fails is tried again while the services run."""
    database.home.settings.callable_peer(peer)
    with database.write() as session:
        delivery = deliveries.queue(session, find_scan(session, scan_id), peer, by)
        delivery.due_at = now() + deliveries.LEASE
    _attempt(database, delivery.id)
    with database.read() as session:
        return session.get_one(Delivery, delivery.id)


def deliver_due(database: Database, peer: str) -> bool:
    """Try what is due to one peer. False if any of it failed."""
    all_sent = True
    while True:
        with database.write() as session:
            if not (due := deliveries.due(session, peer)):
                return all_sent
            due[0].due_at = now() + deliveries.LEASE
        all_sent &= _attempt(database, due[0].id)


def _attempt(database: Database, delivery_id: int) -> bool:
    try:
        with database.write() as session:
            delivery = session.get(Delivery, delivery_id)
            if delivery is None or not _still_stands(delivery):
                return True
            peer, parcel = (
                database.home.settings.callable_peer(delivery.destination),
                Parcel(database.home, delivery.scan),
            )
        with_dose = "accumulated_dose" in peer.send
        if with_dose and parcel.awaits_dose:
            raise InputError("The dose is being worked out, and the export waits for it.")
        sent = send(database.home, peer, parcel.objects(peer.send), [*SOP_CLASSES, *[uid.RTDoseStorage] * with_dose])
    except Exception as error:
        _note_failure(database, delivery_id, error)
        return False
    with database.write() as session:
        if delivery := session.get(Delivery, delivery_id):
            deliveries.mark_sent(delivery, sent)
    return True


def _still_stands(delivery: Delivery) -> bool:
    """Approval is read now, not when the export was asked for, which may be days ago."""
    if delivery.due_at is None:
        return False
    truth = delivery.scan.series.truth
    if delivery.approved and delivery.structure_set is not truth:
        deliveries.close(delivery, DeliveryState.CANCELLED, "The approval was withdrawn before it was sent.")
        return False
    if delivery.scan.result is None:
        raise InputError(f"The scan is {delivery.scan.state} again, so the export waits for its result.")
    delivery.structure_set = deliveries.outgoing(delivery.scan)
    delivery.approved = delivery.structure_set is truth
    return True


def _note_failure(database: Database, delivery_id: int, error: Exception) -> None:
    reason = str(error)
    if not isinstance(error, InterfractionError):
        log_fault(logger, f"Delivery row {delivery_id}", error)
        reason = f"{type(error).__name__}: {reason[:400]}."
    with database.write() as session:
        if delivery := session.get(Delivery, delivery_id):
            # A peer that cannot be reached is not dialled again for each of its other deliveries.
            unreachable = isinstance(error, PeerError) and not isinstance(error, PeerRefusalError)
            for item in {delivery, *(deliveries.due(session, delivery.destination) if unreachable else ())}:
                deliveries.put_off(item, reason)
