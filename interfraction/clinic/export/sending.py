"""Deliveries to a peer."""

import logging

from pydicom import uid

from interfraction.clinic.export import queue
from interfraction.clinic.export.content import SOP_CLASSES, ExportContent
from interfraction.db import Database
from interfraction.db.columns import now
from interfraction.db.models import Export, ExportState
from interfraction.db.views import find_scan
from interfraction.dicom_node.scu import send
from interfraction.errors import InputError, InterfractionError, PeerError, PeerRefusalError, log_fault

logger = logging.getLogger(__name__)


def export_to(database: Database, scan_id: int, peer: str, by: str) -> Export:
    """Record that a scan is owed to a peer, and try at once. What fails is tried again while the services run."""
    database.home.settings.callable_peer(peer)
    with database.write() as session:
        delivery = queue.queue(session, find_scan(session, scan_id), peer, by)
        delivery.due_at = now() + queue.LEASE
    _attempt(database, delivery.id)
    with database.read() as session:
        return session.get_one(Export, delivery.id)


def deliver_due(database: Database, peer: str) -> bool:
    """Try what is due to one peer. False if any of it failed."""
    all_sent = True
    while True:
        with database.write() as session:
            if not (due := queue.due(session, peer)):
                return all_sent
            due[0].due_at = now() + queue.LEASE
        all_sent &= _attempt(database, due[0].id)


def _attempt(database: Database, delivery_id: int) -> bool:
    try:
        with database.write() as session:
            delivery = session.get(Export, delivery_id)
            if delivery is None or not _still_stands(delivery):
                return True
            peer, content = (
                database.home.settings.callable_peer(delivery.destination),
                ExportContent(database.home, delivery.scan),
            )
        with_dose = "accumulated_dose" in peer.send
        if with_dose and content.awaits_dose:
            raise InputError("The dose is being worked out, and the export waits for it.")
        sent = send(database.home, peer, content.objects(peer.send), [*SOP_CLASSES, *[uid.RTDoseStorage] * with_dose])
    except Exception as error:
        _note_failure(database, delivery_id, error)
        return False
    with database.write() as session:
        if delivery := session.get(Export, delivery_id):
            queue.mark_sent(delivery, sent)
    return True


def _still_stands(delivery: Export) -> bool:
    """Approval is read now, not when the export was asked for, which may be days ago."""
    if delivery.due_at is None:
        return False
    truth = delivery.scan.series.truth
    if delivery.approved and delivery.structure_set is not truth:
        queue.close(delivery, ExportState.CANCELLED, "The approval was withdrawn before it was sent.")
        return False
    if delivery.scan.result is None:
        raise InputError(f"The scan is {delivery.scan.state} again, so the export waits for its result.")
    delivery.structure_set = queue.outgoing(delivery.scan)
    delivery.approved = delivery.structure_set is truth
    return True


def _note_failure(database: Database, delivery_id: int, error: Exception) -> None:
    reason = str(error)
    if not isinstance(error, InterfractionError):
        log_fault(logger, f"Delivery row {delivery_id}", error)
        reason = f"{type(error).__name__}: {reason[:400]}."
    with database.write() as session:
        if delivery := session.get(Export, delivery_id):
            # A peer that cannot be reached is not dialled again for each of its other deliveries.
            unreachable = isinstance(error, PeerError) and not isinstance(error, PeerRefusalError)
            for item in {delivery, *(queue.due(session, delivery.destination) if unreachable else ())}:
                queue.put_off(item, reason)
