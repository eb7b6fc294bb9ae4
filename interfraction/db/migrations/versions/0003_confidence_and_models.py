"""A mask-scoring network's confidence in each organ."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("organ_changes", sa.Column("confidence", sa.Float()))
