"""Each contour's confidence, and the site and personal models."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("organ_changes", sa.Column("confidence", sa.Double()))
    op.create_table(
        "site_models",
        sa.Column("id", sa.Integer(), primary_key=True),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("site", "kind", "state", "folder", "inputs")),
        *(sa.Column(name, sa.Text()) for name in ("label", "reason", "promoted_by", "rolled_back_by")),
        *(sa.Column(name, sa.JSON(), nullable=False) for name in ("trained_on", "gate")),
        sa.Column("rival_id", sa.Integer()),
        sa.Column("begun_at", sa.DateTime(), nullable=False),
        *(sa.Column(name, sa.DateTime()) for name in ("promoted_at", "rolled_back_at")),
    )
    op.create_table(
        "personal_models",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("plan_id", sa.Integer(), sa.ForeignKey("plans.id", ondelete="CASCADE"), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("plan_key", "state", "folder")),
        *(sa.Column(name, sa.Text()) for name in ("label", "reason")),
        sa.Column("reviews", sa.JSON(), nullable=False),
        sa.Column("started_from", sa.Integer()),
        sa.Column("heartbeat_at", sa.DateTime(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
    )
    for column in ("plan_id", "state"):
        op.create_index(f"ix_personal_models_{column}", "personal_models", [column])
