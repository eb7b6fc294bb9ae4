"""The storage and verification SCP."""

import errno
import logging
import threading
from collections.abc import Callable
from functools import partial

from interfraction.dicom_node.listener import Listener
from interfraction.dicom_node.messages import CANNOT_UNDERSTAND, OUT_OF_RESOURCES, SUCCESS, Status
from interfraction.dicom_node.tls import tls_context
from interfraction.errors import InputError, PortTakenError, ServiceError, log_fault
from interfraction.formats.dicom.files import parse, require_whole
from interfraction.settings import Home

logger = logging.getLogger(__name__)


def listen(home: Home, store: Callable[[bytes], object]) -> Listener:
    """Start the SCP in the background. `store` is given each object, and must have it on the disk when it returns."""
    node, peers = home.settings.node, list(home.settings.peers.values())
    home.settings.require_guarded()
    tls = tls_context(home, as_server=True) if node.tls else None
    try:
        listener = Listener((node.host, node.port), None if node.is_local else peers, tls, partial(_answer, store))
    except OSError as error:
        kind = PortTakenError if error.errno == errno.EADDRINUSE else ServiceError
        raise kind(f"The DICOM node cannot listen on {node.host}:{node.port}: {error.strerror}.") from error
    threading.Thread(target=listener.serve_forever, args=(0.1,), daemon=True).start()
    return listener


def _answer(store: Callable[[bytes], object], content: bytes) -> Status:
    """Success only once the object is on the disk."""
    try:
        store(content)
        require_whole(parse(content))
    except OSError as error:
        log_fault(logger, "Storing an object", error)
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        return Status(OUT_OF_RESOURCES, "The disk is full" if full else "The disk cannot be written")
    except InputError as error:
        return Status(CANNOT_UNDERSTAND, str(error))
    return SUCCESS
