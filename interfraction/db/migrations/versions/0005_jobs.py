"""Pending work moves into one jobs table, and what was kept as words in a note or a reason gets a column."""

import sqlalchemy as sa
from alembic import op

from interfraction.db.migrations.tables import create_table, key

revision = "0005"
down_revision = "0004"

REMEDIES = {
    "choose_plan": " Choose one with `interfraction resolve`.",
    "send_plan": " Send it, or choose a plan with `interfraction resolve`.",
    "retry": " Run it again with `interfraction resolve --retry`.",
}


def upgrade() -> None:
    """Keep all that was pending. A run that was under way is begun again."""
    subjects = {"scan": "scans", "course": "courses", "export": "deliveries", "model": "personal_models"}
    keys = (key(f"{name}_id?", table) for name, table in subjects.items())
    create_table("jobs", *keys, text="kind ticket?", whole="priority failures", time="due_at submitted_at?")
    insert, long_ago = (
        "INSERT INTO jobs (priority, kind, {}_id, failures, due_at, ticket) SELECT 0, ",
        "'2000-01-01 00:00:00'",
    )
    for subject, found in {
        "scan": f"'scan', id, attempts, {long_ago}, ticket FROM scans WHERE state IN ('queued', 'running')",
        "course": f"'dose', id, 0, {long_ago}, NULL FROM courses WHERE id IN (SELECT course_id FROM daily_doses "
        "JOIN results ON results.id = result_id JOIN scans ON scans.id = scan_id "
        "JOIN fractions ON fractions.id = fraction_id WHERE is_owed)",
        "export": "'export', id, attempts, due_at, NULL FROM deliveries WHERE due_at IS NOT NULL",
        "model": f"'training', id, 0, {long_ago}, NULL FROM personal_models WHERE state IN ('queued', 'running')",
    }.items():
        op.execute(insert.format(subject) + found)

    for index in ("objects_outdated", "deliveries_due_at", "daily_doses_is_owed", "patients_settle_at"):
        op.drop_index(f"ix_{index}")
    # Each column is dropped in place: if SQLite copied a table, dropping the old one would cascade to its children.
    for table, columns in {
        "objects": "outdated",
        "scans": "submitted_at ticket heartbeat_at attempts",
        "daily_doses": "claimed_at",
        "deliveries": "due_at attempts",
        "personal_models": "heartbeat_at attempts",
    }.items():
        for column in columns.split():
            op.drop_column(table, column)
    op.alter_column("daily_doses", "is_owed", new_column_name="is_pending")
    op.alter_column("patients", "settle_at", new_column_name="reconcile_at")
    op.create_index("ix_patients_reconcile_at", "patients", ["reconcile_at"])

    op.add_column("contours", sa.Column("review", sa.Text))
    for mark in ("corrected", "rejected"):
        _move_ending("contours", "note", f"{mark.capitalize()} in review", "review", mark)
    op.execute("UPDATE contours SET note = rtrim(note, '; ') WHERE review IS NOT NULL")
    for table in ("scans", "plans"):
        op.add_column(table, sa.Column("remedy", sa.Text))
    for remedy, words in REMEDIES.items():
        _move_ending("scans", "reason", words, "remedy", remedy)


def _move_ending(table: str, source: str, words: str, target: str, value: str) -> None:
    statement = (
        f"UPDATE {table} SET {target} = :value, {source} = replace({source}, :words, '') WHERE {source} LIKE :like"
    )
    op.execute(sa.text(statement).bindparams(value=value, words=words, like=f"%{words}"))
