"""The course, the contours in force and the verdict get their columns, and every patient is assessed again."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

COLUMNS = {
    sa.Text: "structure_sets.reviewed_images scans.chosen_rtplan scans.rtplan decisions.void_reason",
    sa.Integer: "scans.number scans.planned results.measured_for",
    sa.JSON: "series.phases series.details courses.accepted courses.chosen_doses results.observed "
    "organ_changes.automatic daily_doses.schedule",
}


def upgrade() -> None:
    """Until a patient has been assessed again, none of their scans reads as passed."""
    for kind, names in COLUMNS.items():
        for table, column in (name.split(".") for name in names.split()):
            op.add_column(table, sa.Column(column, kind))
    for column in ("is_set_up", "is_trended"):
        op.add_column("scans", sa.Column(column, sa.Boolean, nullable=False, server_default=sa.false()))
    # SQLite cannot drop the old column's unique constraint, so that column becomes the key.
    op.alter_column("patients", "dicom_id", new_column_name="key")
    for column in ("dicom_id", "issuer"):
        op.add_column("patients", sa.Column(column, sa.Text, nullable=False, server_default=""))
    op.create_index("ix_patients_dicom_id", "patients", ["dicom_id"])
    op.execute("UPDATE patients SET dicom_id = key, reconcile_at = '2000-01-01 00:00:00'")
    op.execute(
        "INSERT INTO findings (result_id, code, severity, message) "
        "SELECT id, 'not_assessed', 0, 'The scan has not been assessed since the upgrade.' FROM results"
    )
