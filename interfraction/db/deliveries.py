"""Exports that are owed, and the record of those that were made."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Literal

from sqlalchemy import select

from interfraction.db.audit import Action, record
from interfraction.db.columns import now
from interfraction.db.database import Database, Session
from interfraction.db.models import DEMO_PREFIX, Delivery, DeliveryState, Scan, StructureSet
from interfraction.errors import InputError
from interfraction.settings import Settings

LEASE = timedelta(seconds=60)  # after which an attempt is taken to have died; a second does no harm
FIRST_PAUSE, LONGEST_PAUSE = timedelta(seconds=5), timedelta(minutes=10)
GIVE_UP_AFTER = timedelta(days=7)


def outgoing(scan: Scan) -> StructureSet:
    """What an export holds: the approved contours if there are any, and else our own."""
    if scan.result is None:
        raise InputError(f"Scan {scan.id} is {scan.state}, so there is nothing to export yet.")
    return scan.series.truth or scan.result.automatic


def draft(scan: Scan, destination: str, by: str) -> Delivery:
    """A delivery that is in no session yet."""
    contours = outgoing(scan)
    approved = contours is scan.series.truth
    return Delivery(
        scan_id=scan.id, structure_set_id=contours.id, destination=destination, approved=approved, requested_by=by
    )


def queue(session: Session, scan: Scan, peer: str, by: str) -> Delivery:
    """Owe a peer the scan as it stands, in place of anything of it that is still owed."""
    cancel(scan, "A later export took its place.", peer)
    session.flush()
    delivery = draft(scan, peer, by)
    delivery.due_at = now()
    scan.deliveries.append(delivery)
    record(session, by, Action.EXPORTED, scan, f"{'Approved' if delivery.approved else 'Unapproved'}, to {peer}")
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
        close(delivery, DeliveryState.CANCELLED, reason)
    return len(owed)


def close(delivery: Delivery, state: DeliveryState, reason: str | None = None) -> None:
    delivery.state, delivery.reason, delivery.due_at = state, reason, None


def mark_sent(delivery: Delivery, object_uids: Sequence[str]) -> None:
    close(delivery, DeliveryState.SENT)
    delivery.sent_at, delivery.object_uids = now(), list(object_uids)


def put_off(delivery: Delivery, reason: str) -> None:
    if delivery.due_at is None:
        return
    delivery.attempts += 1
    if now() - delivery.requested_at > GIVE_UP_AFTER:
        close(delivery, DeliveryState.FAILED, f"Given up after {GIVE_UP_AFTER.days} days. {reason}")
    else:
        pause = min(FIRST_PAUSE * 2 ** min(delivery.attempts - 1, 16), LONGEST_PAUSE)
        delivery.reason, delivery.due_at = reason, now() + pause


def due(session: Session, peer: str) -> Sequence[Delivery]:
    query = select(Delivery).where(Delivery.destination == peer, Delivery.due_at <= now())
    return session.scalars(query.order_by(Delivery.id)).all()


def peers_owed(database: Database) -> Sequence[str]:
    with database.read() as session:
        return session.scalars(select(Delivery.destination).where(Delivery.due_at <= now()).distinct()).all()


def in_trouble(session: Session) -> Sequence[Delivery]:
    """Those that are being tried again, and those given up that no later one has made good."""
    query = select(Delivery).where(
        Delivery.state.in_((DeliveryState.QUEUED, DeliveryState.FAILED)), Delivery.reason.is_not(None)
    )
    return [
        delivery
        for delivery in session.scalars(query.order_by(Delivery.id))
        if not any(d.id > delivery.id and d.destination == delivery.destination for d in delivery.scan.deliveries)
    ]
