"""Fraction numbers from treatment records, plan doses, deliveries and pulls."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("fractions", sa.Column("number", sa.Integer()))
    op.add_column("fractions", sa.Column("planned", sa.Integer()))
    op.add_column("scans", sa.Column("same_patient", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("scans", sa.Column("plan_dose", sa.JSON()))
    op.add_column("objects", sa.Column("outdated", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.execute("UPDATE objects SET outdated = (1 = 1) WHERE kind IN ('plan', 'dose', 'other')")
    op.create_table(
        "deliveries",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("scan_id", sa.Integer(), sa.ForeignKey("scans.id", ondelete="CASCADE"), nullable=False),
        sa.Column(
            "structure_set_id", sa.Integer(), sa.ForeignKey("structure_sets.id", ondelete="CASCADE"), nullable=False
        ),
        sa.Column("destination", sa.Text(), nullable=False),
        sa.Column("approved", sa.Boolean(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("requested_by", sa.Text(), nullable=False),
        sa.Column("requested_at", sa.DateTime(), nullable=False),
        sa.Column("due_at", sa.DateTime()),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("sent_at", sa.DateTime()),
        sa.Column("object_uids", sa.JSON(), nullable=False),
    )
    op.create_table(
        "listings",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("patient_id", sa.Integer(), sa.ForeignKey("patients.id", ondelete="CASCADE"), nullable=False),
        sa.Column("series_uid", sa.Text(), nullable=False),
        sa.Column("image_uids", sa.JSON(), nullable=False),
        sa.Column("changed_at", sa.DateTime(), nullable=False),
        sa.UniqueConstraint("patient_id", "series_uid"),
    )
    op.create_table(
        "pulls",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("peer", sa.Text(), nullable=False),
        sa.Column("finished_at", sa.DateTime(), nullable=False),
        sa.Column("objects", sa.Integer(), nullable=False),
        sa.Column("problem", sa.Text()),
        sa.UniqueConstraint("peer"),
    )
    for table, columns in {
        "objects": ("uid", "outdated"),
        "deliveries": ("scan_id", "structure_set_id", "due_at"),
        "listings": ("patient_id",),
    }.items():
        for column in columns:
            op.create_index(f"ix_{table}_{column}", table, [column])
