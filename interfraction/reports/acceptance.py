"""The results of a model's acceptance test are shown as a table."""

from collections.abc import Iterable
from typing import Any

from interfraction.reports.tables import Table


def acceptance_table(results: Iterable[dict[str, Any]]) -> Table:
    """Return a row for each measure tested: the gain, its confidence bound, the margin and the outcome."""
    rows = [
        (
            *(row["measure"], row["patients"], "yes" if row["fair"] else "no"),
            *(None if row[key] is None else f"{row[key]:+.3f}" for key in ("mean_gain", "lower_bound")),
            *(f"{row['margin']:g}", row["outcome"]),
        )
        for row in results
    ]
    return Table(("Measure", "Patients", "Fair scans only", "Mean gain", "95% bound", "Margin", "Outcome"), rows)
