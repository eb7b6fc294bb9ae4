"""An organ's change since planning, against its protocol's action levels."""

from dataclasses import dataclass

from interfraction.protocols import Organ, Protocol, Role
from interfraction.qa.findings import Finding, Severity
from interfraction.qa.metrics import Comparison


@dataclass(frozen=True)
class Measured:
    """One structure on one scan."""

    name: str
    role: Role
    volume_cc: float | None  # of the contours as written; None if there are none
    planned_volume_cc: float | None  # of the whole planning structure, if there is one
    truncated: bool
    change: Comparison | None  # against the rigidly placed planning contour, within the field of view
    confidence: float | None = None  # the contour's expected IoU with the truth


def check_levels(measured: Measured, levels: Organ) -> list[Finding]:
    name = measured.name
    watched = measured.role in (Role.ORGAN, Role.TARGET)
    if measured.volume_cc is None:
        severity = Severity.WARNING if watched else Severity.NOTE
        return [Finding("not_contoured", severity, f"{name} is outside the field of view, and not contoured.", name)]
    findings = []
    percent = 100 * (measured.volume_cc / measured.planned_volume_cc - 1) if measured.planned_volume_cc else 0.0
    at_least = "at least " if measured.truncated else ""
    volumes = f"({measured.volume_cc:.0f} cc against {measured.planned_volume_cc or 0:.0f} cc)"
    # The visible part of a cut organ is a lower bound: it can show growth, but not shrinkage or a shift.
    checks = [("volume_gain", percent, levels.volume_gain_percent, f"is {at_least}{percent:.0f}% above plan {volumes}")]
    if not measured.truncated:
        checks.append(("volume_loss", -percent, levels.volume_loss_percent, f"is {-percent:.0f}% below plan {volumes}"))
        if measured.change:
            shift_mm = measured.change.centroid_shift_mm
            checks.append(("shift", shift_mm, levels.shift_mm, f"has moved {shift_mm:.1f} mm from its planned place"))
    elif watched:
        findings.append(Finding("truncated", Severity.NOTE, f"{name} is cut by the field of view.", name))
    for code, value, limits, words in checks:
        if limits and value >= limits[0]:
            severity = Severity.ACTION if value >= limits[1] else Severity.WARNING
            findings.append(Finding(code, severity, f"{name} {words}.", name))
    return findings


def check_outline(change_mm: float | None, protocol: Protocol) -> list[Finding]:
    if change_mm is None or abs(change_mm) < protocol.outline_mm:
        return []
    side = "outside" if change_mm > 0 else "inside"
    return [Finding("outline", Severity.WARNING, f"The body outline lies {abs(change_mm):.0f} mm {side} the plan's.")]
