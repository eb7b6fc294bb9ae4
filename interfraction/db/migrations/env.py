"""Alembic's entry point. `Database` supplies the connection and the transaction."""

from alembic import context

from interfraction.db.columns import Base

context.configure(
    connection=context.config.attributes["connection"], target_metadata=Base.metadata, render_as_batch=True
)
context.run_migrations()
