"""Findings become rows here, and the rows of a result are asked what they say."""

from collections.abc import Container, Iterable, Sequence

from interfraction.db.models import Result, Scan, StoredFinding
from interfraction.errors import with_remedy
from interfraction.qa.findings import Code, Finding, Severity


def finding_rows(found: Iterable[Finding]) -> list[StoredFinding]:
    """Turn findings into rows."""
    return [StoredFinding(**vars(finding) | {"severity": int(finding.severity)}) for finding in found]


def replace_findings(result: Result, codes: Container[str], found: Sequence[Finding]) -> None:
    """Replace a result's findings of some codes, and write nothing if they are as before."""
    old = [row for row in result.findings if row.code in codes]
    if [(row.severity, row.message) for row in old] != [(item.severity, item.message) for item in found]:
        result.findings = [row for row in result.findings if row not in old] + finding_rows(found)


def has_finding(result: Result, code: Code) -> bool:
    """Say whether a result has a finding of some code."""
    return any(row.code == code for row in result.findings)


def needing_attention(result: Result) -> list[StoredFinding]:
    """Return a result's actions and warnings, worst first."""
    return sorted((row for row in result.findings if row.severity > Severity.NOTE), key=lambda row: -row.severity)


def reasons(scan: Scan) -> list[str]:
    """Say why a scan needs attention, if it does, in the words for a terminal."""
    if scan.reason:
        return [with_remedy(scan.reason, scan.remedy)]
    return [row.message for row in needing_attention(scan.result)] if scan.result else []
