"""The storage and verification SCP."""

import errno
import logging
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import AE, _config, evt
from pynetdicom.events import Event
from pynetdicom.transport import ThreadedAssociationServer

from interfraction.dicom.files import parse, require_whole
from interfraction.dicom.header import KINDS
from interfraction.dicom.writing import item
from interfraction.dicom_node.archive import deposit
from interfraction.errors import InputError, ServiceError, log_fault
from interfraction.settings import Home

logger = logging.getLogger(__name__)

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
VERIFICATION = "1.2.840.10008.1.1"
TRANSFER_SYNTAXES = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)

# pynetdicom's own log lines quote UIDs and data sets.
_config.LOG_HANDLER_LEVEL = "none"
logging.getLogger("pynetdicom").setLevel(logging.CRITICAL + 1)


def listen(home: Home) -> ThreadedAssociationServer:
    node = home.settings.node
    entity = AE(node.ae_title)
    entity.maximum_pdu_size = 128 * 1024
    entity.maximum_associations = 32
    for sop_class in (VERIFICATION, *KINDS):
        entity.add_supported_context(sop_class, list(TRANSFER_SYNTAXES))
    handlers: list[Any] = [(evt.EVT_C_STORE, _store, [home])]
    try:
        server = entity.start_server((node.host, node.port), block=False, evt_handlers=handlers)
    except OSError as error:
        raise ServiceError(f"The DICOM node cannot listen on {node.host}:{node.port}: {error.strerror}.") from error
    assert server
    return server


def _store(event: Event, home: Home) -> int | Dataset:
    """Success only once the object is on the disk."""
    content = event.encoded_dataset()
    try:
        deposit(home, content)
        require_whole(parse(content))
    except OSError as error:
        log_fault(logger, "Storing an object", error)
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        return item(Status=OUT_OF_RESOURCES, ErrorComment="The disk is full" if full else "The disk cannot be written")
    except InputError as error:
        return item(Status=CANNOT_UNDERSTAND, ErrorComment=str(error)[:64])
    return SUCCESS
