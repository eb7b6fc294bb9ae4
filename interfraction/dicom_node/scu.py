"""Calling another DICOM node: C-STORE, C-FIND and C-MOVE."""

import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.status import code_to_category

from interfraction.dicom_node.tls import tls_context
from interfraction.errors import PeerError, PeerRefusalError
from interfraction.formats.dicom.header import text
from interfraction.formats.dicom.writing import item
from interfraction.settings import Home, Peer

STUDY_ROOT_FIND, STUDY_ROOT_MOVE = "1.2.840.10008.5.1.4.1.2.2.1", "1.2.840.10008.5.1.4.1.2.2.2"
UNKNOWN_DESTINATION = 0xA801
CONNECT_WITHIN_SECONDS, ANSWER_WITHIN_SECONDS, MOVE_WITHIN_SECONDS = 10, 60, 600
MOST_MATCHES = 20_000


class PeerAssociation:
    """This is an open association. A refusal quotes the peer and may name a patient, so it is not logged."""

    def __init__(self, association: Association, peer: Peer) -> None:
        self._association, self._title = association, peer.ae_title
        # On a busy machine pynetdicom's own loop may not pause in time, and then takes the answer that we wait for.
        # It only ever polls, and we serve no request here.
        take = association.dimse.get_msg
        association.dimse.get_msg = lambda block=False: take(True) if block else (None, None)  # type: ignore[method-assign]

    def store(self, dataset: Dataset) -> None:
        """Send one object by C-STORE."""
        self._require(dataset.SOPClassUID)
        self._check(self._association.send_c_store(dataset), "store an object")

    def find(self, level: str, **keys: object) -> list[Dataset]:
        """Return the matches of a C-FIND at a level."""
        self._require(STUDY_ROOT_FIND)
        query, matches = _query(level, keys), []
        for status, match in self._association.send_c_find(query, STUDY_ROOT_FIND):
            self._check(status, "answer a query")
            matches += [match] if match else []
            if len(matches) > MOST_MATCHES:
                raise PeerError(f"{self._title} gave more than {MOST_MATCHES:,} answers to one query.")
        return matches

    def move(self, destination: str, level: str, **keys: object) -> None:
        """Ask for objects. What the peer says that it sent proves nothing, so the caller counts what came."""
        self._require(STUDY_ROOT_MOVE)
        self._association.dimse_timeout = MOVE_WITHIN_SECONDS
        *_, (status, _) = self._association.send_c_move(_query(level, keys), destination, STUDY_ROOT_MOVE)
        self._association.dimse_timeout = ANSWER_WITHIN_SECONDS
        if status.get("Status") == UNKNOWN_DESTINATION:
            raise PeerError(f"{self._title} does not know {destination} as a destination; add it there.")
        self._check(status, "send what was asked for")

    def _require(self, sop_class: str) -> None:
        if not self._association.is_established:
            raise PeerError(f"{self._title} broke off the association.")
        if all(context.abstract_syntax != sop_class for context in self._association.accepted_contexts):
            raise PeerRefusalError(f"{self._title} does not accept {uid.UID(sop_class).name}.")

    def _check(self, status: Dataset, doing: str) -> None:
        if "Status" not in status:
            raise PeerError(f"{self._title} broke off or gave no answer when asked to {doing}.")
        if code_to_category(status.Status) not in ("Success", "Warning", "Pending"):
            comment = text(status, "ErrorComment")
            raise PeerRefusalError(f"{self._title} did not {doing} (status {status.Status:04X}). {comment}".strip())


@contextmanager
def calling(home: Home, peer: Peer, sop_classes: Iterable[str]) -> Iterator[PeerAssociation]:
    """Open an association with a peer for some SOP classes, or say plainly why it cannot be opened."""
    assert peer.port
    entity = AE(home.settings.node.ae_title)
    entity.connection_timeout, entity.dimse_timeout = CONNECT_WITHIN_SECONDS, ANSWER_WITHIN_SECONDS
    entity.network_timeout = MOVE_WITHIN_SECONDS
    for sop_class in dict.fromkeys(sop_classes):
        entity.add_requested_context(sop_class, uid.ImplicitVRLittleEndian)
    tls = (tls_context(home, as_server=False), peer.host) if peer.tls else None
    handlers: list[Any] = [(evt.EVT_CONN_OPEN, _tune)]
    where = f"{peer.ae_title} at {peer.host}:{peer.port}"
    try:
        association = entity.associate(
            peer.host, peer.port, ae_title=peer.ae_title, tls_args=tls, evt_handlers=handlers
        )
    except OSError as error:
        raise PeerError(f"{where} cannot be reached: {error.strerror}.") from error
    if association.is_rejected:
        raise PeerError(f"{where} rejected us; check that it knows {entity.ae_title} and this machine's address.")
    if association.rejected_contexts and not association.accepted_contexts:
        kinds = ", ".join(
            str(context.abstract_syntax and context.abstract_syntax.name) for context in association.rejected_contexts
        )
        raise PeerRefusalError(f"{where} does not accept {kinds}.")
    if not association.is_established:
        raise PeerError(f"{where} cannot be reached{', or TLS failed' if tls else ''}.")
    try:
        yield PeerAssociation(association, peer)
    except BaseException:
        association.abort()
        raise
    association.release()


def send(home: Home, peer: Peer, datasets: Iterable[Dataset], sop_classes: Iterable[str]) -> list[str]:
    """Send each object by C-STORE over one association, and return their UIDs."""
    sent = []
    with calling(home, peer, sop_classes) as call:
        for dataset in datasets:
            call.store(dataset)
            sent.append(str(dataset.SOPInstanceUID))
    return sent


def _query(level: str, keys: dict[str, object]) -> Dataset:
    query = item(QueryRetrieveLevel=level, **keys)
    if not all(str(value).isascii() for value in keys.values()):
        query.SpecificCharacterSet = "ISO_IR 192"
    return query


def _tune(event: Event) -> None:
    """pynetdicom would wait for ever on a peer that stops within a PDU, or stops reading."""
    assert event.assoc.dul.socket and event.assoc.dul.socket.socket
    connection = event.assoc.dul.socket.socket
    connection.settimeout(ANSWER_WITHIN_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
