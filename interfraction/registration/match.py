"""The rigid match between a scan and its plan: taken as given where there is one, and always checked."""

from dataclasses import dataclass
from enum import StrEnum

from interfraction.errors import InputError
from interfraction.imaging.grid import Array
from interfraction.qa.findings import Finding, Severity
from interfraction.registration.rigid import HighPassImage, distance_mm, find_alignment, similarity

# Similarity of bone and soft-tissue detail at the best rigid alignment; docs/engine.md has the measured range.
UNRELATED, DOUBTFUL, CONVINCING = 0.25, 0.35, 0.6
# A match on fiducials or soft tissue leaves the bones apart, but not by more than the second distance.
NOTABLE_MM, IMPOSSIBLE_MM = 10.0, 35.0


class MatchSource(StrEnum):
    REG = "reg"
    FRAME = "frame"
    IMAGES = "images"


@dataclass(frozen=True, eq=False)
class Match:
    matrix: Array  # from the scan into the plan
    source: MatchSource
    similarity: float
    on_bone: Array  # the best rigid alignment, from which a match on fiducials lies apart
    findings: tuple[Finding, ...] = ()


def choose_match(scan: HighPassImage, plan: HighPassImage, given: tuple[Array, MatchSource] | None) -> Match:
    """Keep a treatment match unless the images rule it out. Refuses a scan whose anatomy is not the plan's."""
    if given and (score := similarity(scan, plan, given[0])) >= CONVINCING:
        return Match(*given, score, given[0])
    found = find_alignment(scan, plan)
    if found.similarity < UNRELATED:
        raise InputError(
            f"The scan's anatomy does not match the planning CT (similarity {found.similarity:.2f}, at least "
            f"{UNRELATED} needed). Check that it shows this patient and the planned region."
        )
    findings = []
    if found.similarity < DOUBTFUL:
        message = f"The scan agrees poorly with the planning CT (similarity {found.similarity:.2f}); check the patient."
        findings.append(Finding("poor_match", Severity.ACTION, message))
    if given:
        apart_mm = distance_mm(given[0], found.matrix, scan.grid)
        if apart_mm <= IMPOSSIBLE_MM:
            if apart_mm > NOTABLE_MM:
                message = f"The treatment match lies {apart_mm:.0f} mm from the best match on bone."
                findings.append(Finding("match_off_bone", Severity.WARNING, message))
            return Match(*given, found.similarity, found.matrix, tuple(findings))
        name = "REG" if given[1] is MatchSource.REG else "shared frame of reference"
        message = f"The {name} is {apart_mm:.0f} mm from what the images show, so the images were aligned instead."
        findings.append(Finding("match_rejected", Severity.ACTION, message))
    if found.runner_up > 0.9 * found.similarity:
        message = "Two alignments fit the images about equally well; check the vertebral level."
        findings.append(Finding("ambiguous_match", Severity.ACTION, message))
    return Match(found.matrix, MatchSource.IMAGES, found.similarity, found.matrix, tuple(findings))
