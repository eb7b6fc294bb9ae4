"""The two requests that the node answers, C-ECHO and C-STORE (PS3.7 section 9.3).

They are packed by hand because pydicom takes longer over these few elements than a slice takes to reach the disk.
"""

import struct
from dataclasses import dataclass
from io import BytesIO
from typing import NamedTuple, Self

from pydicom.filereader import data_element_generator
from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID, PYNETDICOM_IMPLEMENTATION_VERSION

from interfraction.errors import InputError
from interfraction.formats.dicom.files import parsing

C_STORE, C_ECHO, RESPONSE, NO_DATA_SET = 0x0001, 0x0030, 0x8000, 0x0101
LONGEST_UID = 256  # the standard's is 64, which some senders exceed


class Status(NamedTuple):
    """A status is the code that answers a request, with any comment."""

    code: int
    comment: str = ""


SUCCESS = Status(0x0000)
OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0xA700, 0xC000


@dataclass(frozen=True)
class Command:
    """A command is a C-ECHO or C-STORE request, without its data set."""

    is_store: bool
    message_id: bytes
    sop_class: bytes
    sop_instance: bytes

    @classmethod
    def decode(cls, content: bytes) -> Self:
        """Read a command set, and refuse any other kind of request."""
        with parsing("The command"):
            values = {int(item.tag): item.value or b"" for item in data_element_generator(BytesIO(content), True, True)}
            field, data_set = (int.from_bytes(values[tag], "little") for tag in (0x0100, 0x0800))
            if (field, data_set != NO_DATA_SET) not in ((C_STORE, True), (C_ECHO, False)):
                raise InputError("It asked for something other than C-ECHO or C-STORE.")
            sop_class, sop_instance = (values.get(tag, b"")[:LONGEST_UID].rstrip(b"\0 ") for tag in (0x0002, 0x1000))
            return cls(field == C_STORE, values[0x0110][:2], sop_class, sop_instance)

    def response(self, status: Status) -> bytes:
        """Encode the answer to this request."""
        values = {
            0x0002: _even(self.sop_class, b"\0"),
            0x0100: struct.pack("<H", RESPONSE | (C_STORE if self.is_store else C_ECHO)),
            0x0120: self.message_id,
            0x0800: struct.pack("<H", NO_DATA_SET),
            0x0900: struct.pack("<H", status.code),
            0x0902: _even(status.comment[:64].encode("ascii", "replace"), b" "),
            0x1000: _even(self.sop_instance, b"\0"),
        }
        body = b"".join(struct.pack("<HHI", 0, tag, len(value)) + value for tag, value in values.items() if value)
        return struct.pack("<HHII", 0, 0, 4, len(body)) + body

    def file_header(self, transfer_syntax: str) -> bytes:
        """Encode the preamble and file meta information that make the data set a DICOM file."""
        values = (
            (0x0002, b"UI", _even(self.sop_class, b"\0")),
            (0x0003, b"UI", _even(self.sop_instance, b"\0")),
            (0x0010, b"UI", _even(transfer_syntax.encode(), b"\0")),
            (0x0012, b"UI", _even(PYNETDICOM_IMPLEMENTATION_UID.encode(), b"\0")),
            (0x0013, b"SH", _even(PYNETDICOM_IMPLEMENTATION_VERSION.encode(), b" ")),
        )
        body = struct.pack("<HH2s2xI2s", 2, 1, b"OB", 2, b"\0\1")
        body += b"".join(struct.pack("<HH2sH", 2, tag, vr, len(value)) + value for tag, vr, value in values)
        return struct.pack("<128x4sHH2sHI", b"DICM", 2, 0, b"UL", 4, len(body)) + body


def _even(value: bytes, padding: bytes) -> bytes:
    return value + padding * (len(value) % 2)
