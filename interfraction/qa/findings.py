"""Things that a physicist should know about a scan."""

from dataclasses import dataclass
from enum import IntEnum


class Severity(IntEnum):
    NOTE = 1
    WARNING = 2
    ACTION = 3


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str
    organ: str | None = None
