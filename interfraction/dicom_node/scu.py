"""Sending objects to another DICOM node."""

from collections.abc import Iterable

from pydicom import Dataset, uid
from pynetdicom import AE

from interfraction.dicom.header import KINDS
from interfraction.errors import ServiceError


def send(datasets: Iterable[Dataset], host: str, port: int, called: str, calling: str) -> None:
    """C-STORE each object over one association."""
    entity = AE(calling)
    for sop_class in KINDS:
        entity.add_requested_context(sop_class, uid.ImplicitVRLittleEndian)
    association = entity.associate(host, port, ae_title=called)
    if not association.is_established:
        raise ServiceError(f"{called} at {host}:{port} did not accept the connection.")
    try:
        for dataset in datasets:
            status = association.send_c_store(dataset).get("Status")
            if status != 0:
                raise ServiceError(f"{called} did not store an object (status {status}).")
    finally:
        association.release()
