"""The catalogue of findings: everything that a physicist may be told about a scan, with its code and its wording.

Programs and pages decide by a finding's code and severity. They show its message, and never parse it.
"""

from dataclasses import dataclass
from enum import Enum, IntEnum, StrEnum, auto


class Severity(IntEnum):
    """A note only informs, a warning asks for a look, and an action asks for a decision."""

    NOTE = 1
    WARNING = 2
    ACTION = 3


class Code(StrEnum):
    """A code says what a finding is about. Its value is stored and printed as JSON, so it never changes."""

    VOLUME_GAIN = auto()
    VOLUME_LOSS = auto()
    SHIFT = auto()
    OUTLINE = auto()
    SYSTEMATIC_CHANGE = "lasting"
    TRUNCATED = auto()
    NOT_CONTOURED = auto()
    UNKNOWN_SITE = auto()
    PATIENT_POSITION = auto()
    LOSSY = auto()
    METAL = auto()
    SHORT_SCAN = auto()
    POOR_MATCH = auto()
    MATCH_OFF_BONE = auto()
    MATCH_REJECTED = auto()
    AMBIGUOUS_MATCH = auto()
    REGISTRATION_FAILED = auto()
    DOUBTFUL_CONTOUR = auto()
    WEAK_MODEL = auto()
    MODEL_UNUSABLE = auto()
    SCT_INVENTED = auto()
    SCT_MOVED = auto()
    SCT_HU = auto()
    SCT_TRUNCATED = auto()
    DOSE_GOAL = auto()
    RECALCULATE = auto()
    NO_DOSE = auto()


@dataclass(frozen=True)
class Finding:
    """A finding is one thing that a physicist should know about a scan, or about one of its organs."""

    code: Code
    severity: Severity
    message: str
    organ: str | None = None

    def as_json(self) -> dict[str, str | None]:
        """Return the finding as `report.json` gives it."""
        return vars(self) | {"severity": self.severity.name.lower()}


NOTE, WARNING, ACTION = Severity
_RECALCULATE = "Recalculate the dose on the synthetic CT."


class Message(Enum):
    """Each message has a code, a usual severity and a wording. Calling one with its values makes a finding."""

    SYSTEMATIC_OUTLINE = (
        Code.SYSTEMATIC_CHANGE,
        ACTION,
        "The body outline was {level:g} mm or more off the plan's on {count} of the last {days} scan days.",
    )
    MODEL_UNUSABLE = Code.MODEL_UNUSABLE, WARNING, "The plan alone was used. {cause}"
    NO_DOSE = Code.NO_DOSE, WARNING, "There is no dose estimate. {cause}"
    NOT_PHOTONS = Code.RECALCULATE, ACTION, "The dose of this {radiation} plan cannot be estimated. " + _RECALCULATE
    DEPTH_CHANGED = Code.RECALCULATE, ACTION, "The target lies {mm:.0f} mm {way} in water along {beam}. " + _RECALCULATE

    def __init__(self, code: Code, severity: Severity, wording: str) -> None:
        self.code, self.severity, self.wording = code, severity, wording

    def __call__(self, organ: str | None = None, severity: Severity | None = None, **values: object) -> Finding:
        return Finding(self.code, severity or self.severity, self.wording.format(organ=organ, **values), organ)
