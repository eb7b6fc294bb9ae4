"""A gate's verdicts as a table."""

from collections.abc import Iterable
from typing import Any

from interfraction.reports.tables import Table


def acceptance_table(gate: Iterable[dict[str, Any]]) -> Table:
    rows = [
        (
            *(row["measure"], row["patients"], "yes" if row["fair"] else "no"),
            *(None if row[key] is None else f"{row[key]:+.3f}" for key in ("mean_gain", "lower_bound")),
            *(f"{row['margin']:g}", row["outcome"]),
        )
        for row in gate
    ]
    return Table(("Measure", "Patients", "Fair scans only", "Mean gain", "95% bound", "Margin", "Outcome"), rows)
