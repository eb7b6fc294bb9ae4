"""The rigid match between a scan and its plan: taken as given where there is one, and always checked."""

from dataclasses import dataclass
from enum import StrEnum

from interfraction.errors import InputError
from interfraction.imaging.grid import Array
from interfraction.qa.findings import Finding, Message
from interfraction.registration.rigid import HighPassImage, distance_mm, find_alignment, similarity

# Similarity of the high-pass images at the best rigid alignment; docs/performance.md has the measured range.
UNRELATED, DOUBTFUL, CONVINCING = 0.25, 0.35, 0.6
# A match on fiducials or soft tissue leaves the bones apart, but not by more than the second distance.
NOTABLE_MM, IMPOSSIBLE_MM = 10.0, 35.0


class MatchSource(StrEnum):
    """A match comes from a REG object, from a shared frame of reference, or from the images alone."""

    REG = "reg"
    FRAME = "frame"
    IMAGES = "images"


@dataclass(frozen=True, eq=False)
class Match:
    """A match places the scan rigidly in the plan. Changes of anatomy are measured against it."""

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
        findings.append(Message.POOR_MATCH(similarity=found.similarity))
    if given:
        apart_mm = distance_mm(given[0], found.matrix, scan.grid)
        if apart_mm <= IMPOSSIBLE_MM:
            if apart_mm > NOTABLE_MM:
                findings.append(Message.MATCH_OFF_BONE(mm=apart_mm))
            return Match(*given, found.similarity, found.matrix, tuple(findings))
        name = "REG" if given[1] is MatchSource.REG else "shared frame of reference"
        findings.append(Message.MATCH_REJECTED(source=name, mm=apart_mm))
    if found.runner_up > 0.9 * found.similarity:
        findings.append(Message.AMBIGUOUS_MATCH())
    return Match(found.matrix, MatchSource.IMAGES, found.similarity, found.matrix, tuple(findings))
