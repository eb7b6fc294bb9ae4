"""Migrations describe their tables with these helpers, and never with the models, which change.

Column names are given as one string, apart by spaces. A name that ends in `?` may be null.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

_TYPES: dict[str, Any] = {"text": sa.Text, "whole": sa.Integer, "real": sa.Double, "truth": sa.Boolean, "json": sa.JSON}
_TYPES |= {"time": sa.DateTime, "day": sa.Date, "binary": sa.LargeBinary, "flag": sa.Boolean}


def create_table(table: str, *keys: sa.Column[int], unique: str = "", indexed: str = "", **by_type: str) -> None:
    """Create a table with an `id`, some foreign keys, and columns by their type. A `flag` is false by default."""
    columns: list[Any] = [sa.Column("id", sa.Integer, primary_key=True), *keys]
    for kind, names in by_type.items():
        default = sa.false() if kind == "flag" else None
        for name in names.split():
            columns.append(sa.Column(name.rstrip("?"), _TYPES[kind], nullable="?" in name, server_default=default))
    columns += [sa.UniqueConstraint(*unique.split())] if unique else []
    op.create_table(table, *columns, sqlite_autoincrement=table == "scans")  # no scan's number is used twice
    for name in (*indexed.split(), *(key.name for key in keys if key.name != unique)):
        op.create_index(f"ix_{table}_{name}", table, [name])


def key(name: str, table: str, on_delete: str = "CASCADE") -> sa.Column[int]:
    """Describe a foreign key to another table's `id`."""
    return sa.Column(
        name.rstrip("?"), sa.ForeignKey(f"{table}.id", ondelete=on_delete), type_=sa.Integer, nullable="?" in name
    )
