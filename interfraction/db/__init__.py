"""The database: what is stored, and what work is owed."""

from interfraction.db.database import Database, DatabaseError, Session

__all__ = ["Database", "DatabaseError", "Session"]
