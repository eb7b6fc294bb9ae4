"""An organ's change since planning, against its protocol's action levels."""

from collections.abc import Iterator
from dataclasses import dataclass

from interfraction.protocols import Organ, Protocol, Role
from interfraction.qa.findings import Finding, Message, Severity
from interfraction.qa.metrics import Comparison


@dataclass(frozen=True)
class Measured:
    """These are the measurements of one structure on one scan."""

    name: str
    role: Role
    volume_cc: float | None  # of the contours as written; None if there are none
    planned_volume_cc: float | None  # of the whole planning structure, if there is one
    truncated: bool
    change: Comparison | None  # against the rigidly placed planning contour, within the field of view
    confidence: float | None = None  # the contour's expected IoU with the truth
    uncertainty_mm: float | None = None  # of the deformation, over the contour's surface


def levels_exceeded(
    volume_cc: float, planned_cc: float | None, truncated: bool, shift_mm: float | None, levels: Organ
) -> Iterator[tuple[Message, Severity, float, float]]:
    """Yield each change that reaches its warning level, as its message, severity, value and action level."""
    percent = 100 * (volume_cc / planned_cc - 1) if planned_cc else 0.0
    checks = [(Message.VOLUME_GAIN, percent, levels.volume_gain_percent)]
    # The visible part of a truncated organ is a lower bound: it can show growth, but not shrinkage or a shift.
    if not truncated:
        checks.append((Message.VOLUME_LOSS, -percent, levels.volume_loss_percent))
        if shift_mm is not None:
            checks.append((Message.SHIFT, shift_mm, levels.shift_mm))
    for message, value, limits in checks:
        if limits and value >= limits[0]:
            yield message, Severity.ACTION if value >= limits[1] else Severity.WARNING, value, limits[1]


def check_levels(measured: Measured, levels: Organ) -> list[Finding]:
    """Return the findings about one structure: that it is absent or truncated, and each level that it exceeds."""
    name, volume_cc, planned_cc = measured.name, measured.volume_cc, measured.planned_volume_cc
    is_monitored = measured.role in (Role.ORGAN, Role.TARGET)
    if volume_cc is None:
        return [Message.NOT_CONTOURED(name, Severity.WARNING if is_monitored else Severity.NOTE)]
    findings = [Message.TRUNCATED(name)] if measured.truncated and is_monitored else []
    shift_mm = measured.change.centroid_shift_mm if measured.change else None
    values = {"at_least": "at least " * measured.truncated, "volume_cc": volume_cc, "planned_cc": planned_cc or 0}
    exceeded = levels_exceeded(volume_cc, planned_cc, measured.truncated, shift_mm, levels)
    return findings + [message(name, severity, value=value, **values) for message, severity, value, _ in exceeded]


def check_outline(change_mm: float | None, protocol: Protocol) -> list[Finding]:
    """Return a finding if the body outline has moved by the protocol's level or more."""
    if change_mm is None or abs(change_mm) < protocol.outline_mm:
        return []
    return [Message.OUTLINE(mm=abs(change_mm), side="outside" if change_mm > 0 else "inside")]
