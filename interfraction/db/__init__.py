"""The database: what is stored, and what work is owed."""

from interfraction.db import (
    access_models,  # each adds its tables
    models,  # each adds its tables
)
from interfraction.db.database import Database, DatabaseError, Session

__all__ = ["Database", "DatabaseError", "Session", "access_models", "models"]
