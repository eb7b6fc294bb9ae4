"""Exports that are owed, and the record of those that were made."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Literal

from sqlalchemy import select

from interfraction.db import Session
from interfraction.db.audit import AuditAction, record
from interfraction.db.columns import now
from interfraction.db.database import Database
from interfraction.db.models import DEMO_PREFIX, Export, ExportState, Scan, StoredStructureSet
from interfraction.errors import InputError
from interfraction.settings import Settings

LEASE = timedelta(seconds=60)  # after which an attempt is taken to have died; a second does no harm
FIRST_PAUSE, LONGEST_PAUSE = timedelta(seconds=5), timedelta(minutes=10)
GIVE_UP_AFTER = timedelta(days=7)


def outgoing(scan: Scan) -> StoredStructureSet:
    """What an export holds: the approved contours if there are any, and else our own."""
    if scan.result is None:
        raise InputError(f"Scan {scan.id} is {scan.state}, so there is nothing to export yet.")
    return scan.series.truth or scan.result.automatic


def draft(scan: Scan, destination: str, by: str) -> Export:
    """A delivery that is in no session yet."""
    contours = outgoing(scan)
    approved = contours is scan.series.truth
    return Export(
        scan_id=scan.id, structure_set_id=contours.id, destination=destination, approved=approved, requested_by=by
    )


def queue(session: Session, scan: Scan, peer: str, by: str) -> Export:
    """Owe a peer the scan as it stands, in place of anything of it that is still owed."""
    cancel(scan, "A later export took its place.", peer)
    session.flush()
    delivery = draft(scan, peer, by)
    delivery.due_at = now()
    scan.deliveries.append(delivery)
    record(session, by, AuditAction.EXPORTED, scan, f"{'Approved' if delivery.approved else 'Unapproved'}, to {peer}")
    session.flush()
    return delivery


def queue_automatic(
    session: Session, settings: Settings, scan: Scan, event: Literal["approved", "contoured"], by: str
) -> None:
    """Queue for the peers that want a scan when this happens. The demo's patients go nowhere unasked."""
    if not scan.series.patient.dicom_id.startswith(DEMO_PREFIX):
        for name, peer in settings.peers.items():
            if peer.export in (event, "contoured"):
                queue(session, scan, name, by)


def cancel(scan: Scan, reason: str, peer: str | None = None) -> int:
    owed = [item for item in scan.deliveries if item.due_at and peer in (None, item.destination)]
    for delivery in owed:
        close(delivery, ExportState.CANCELLED, reason)
    return len(owed)


def close(delivery: Export, state: ExportState, reason: str | None = None) -> None:
    delivery.state, delivery.reason, delivery.due_at = state, reason, None


def mark_sent(delivery: Export, object_uids: Sequence[str]) -> None:
    close(delivery, ExportState.SENT)
    delivery.sent_at, delivery.object_uids = now(), list(object_uids)


def put_off(delivery: Export, reason: str) -> None:
    if delivery.due_at is None:
        return
    delivery.attempts += 1
    if now() - delivery.requested_at > GIVE_UP_AFTER:
        close(delivery, ExportState.FAILED, f"Given up after {GIVE_UP_AFTER.days} days. {reason}")
    else:
        pause = min(FIRST_PAUSE * 2 ** min(delivery.attempts - 1, 16), LONGEST_PAUSE)
        delivery.reason, delivery.due_at = reason, now() + pause


def due(session: Session, peer: str) -> Sequence[Export]:
    query = select(Export).where(Export.destination == peer, Export.due_at <= now())
    return session.scalars(query.order_by(Export.id)).all()


def peers_owed(database: Database) -> Sequence[str]:
    with database.read() as session:
        return session.scalars(select(Export.destination).where(Export.due_at <= now()).distinct()).all()


def in_trouble(session: Session) -> Sequence[Export]:
    """Those that are being tried again, and those given up that no later one has made good."""
    query = select(Export).where(Export.state.in_((ExportState.QUEUED, ExportState.FAILED)), Export.reason.is_not(None))
    return [
        delivery
        for delivery in session.scalars(query.order_by(Export.id))
        if not any(d.id > delivery.id and d.destination == delivery.destination for d in delivery.scan.deliveries)
    ]
