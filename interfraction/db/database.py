"""Opening the database, and transactions on it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock
from sqlalchemy import Connection, create_engine, event, inspect, text
from sqlalchemy.exc import ArgumentError, OperationalError
from sqlalchemy.exc import SQLAlchemyError as DatabaseError
from sqlalchemy.orm import Session

from interfraction.errors import ServiceError, SettingsError
from interfraction.settings import Home

__all__ = ["Database", "DatabaseError", "Session"]

MIGRATIONS = Path(__file__).with_name("migrations")


class Database:
    """A connection pool on a database that has been brought up to date."""

    def __init__(self, home: Home, url: str | None = None) -> None:
        self.home = home.create()
        url = url or home.settings.database_url or sqlite_url(home.sqlite)
        try:
            # Errors must not quote parameters: they hold patients' names, and errors are logged.
            self.engine = create_engine(url, hide_parameters=True, pool_pre_ping=True)
        except (ArgumentError, ImportError) as error:
            raise SettingsError(f"database_url cannot be used: {error}.") from error
        if self.engine.dialect.name == "sqlite":
            event.listen(self.engine, "connect", _configure_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)
        try:
            with FileLock(home.run / "migration.lock"):
                self._migrate()
        except OperationalError as error:
            raise ServiceError(f"The database cannot be opened: {error.orig}") from error

    @contextmanager
    def read(self) -> Iterator[Session]:
        with Session(self.engine) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """One transaction. Writers take turns, so whatever one reads stays true until it commits."""
        with Session(self.engine.execution_options(writing=True), expire_on_commit=False) as session, session.begin():
            if self.engine.dialect.name == "postgresql":
                session.execute(text("SELECT pg_advisory_xact_lock(1)"))
            yield session

    def forget_deleted(self) -> None:
        """Empty SQLite's journal, which holds copies of deleted rows."""
        if self.engine.dialect.name == "sqlite":
            with closing(self.engine.raw_connection()) as connection:
                connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _migrate(self) -> None:
        known = sorted(path.name.split("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))
        with self.engine.connect() as connection:
            versioned = inspect(connection).has_table("alembic_version")
            revision = connection.scalar(text("SELECT version_num FROM alembic_version")) if versioned else None
        if revision == known[-1]:
            return
        if revision is not None and revision not in known:
            raise ServiceError("The database was written by a later release of Interfraction; install that release.")
        from alembic import command, config  # slow to import, and seldom needed

        with self.write() as session:
            settings = config.Config(attributes={"connection": session.connection()})
            settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(settings, "head")


def sqlite_url(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"


def _configure_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None
    for pragma in (
        "busy_timeout = 60000",
        "journal_mode = WAL",
        "synchronous = FULL",
        "foreign_keys = ON",
        "secure_delete = ON",
    ):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writing") else "BEGIN")
