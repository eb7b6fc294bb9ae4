"""Decisions, aliases, accounts, the audit trail and each day's dose."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def _table(name: str, *columns: sa.schema.SchemaItem) -> None:
    op.create_table(name, sa.Column("id", sa.Integer(), primary_key=True), *columns)


def _texts(*names: str, nullable: bool = False) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text(), nullable=nullable) for name in names]


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())


def _owner(name: str, table: str) -> sa.Column[int]:
    return sa.Column(name, sa.Integer(), sa.ForeignKey(f"{table}.id", ondelete="CASCADE"), nullable=False)


def upgrade() -> None:
    op.add_column("patients", sa.Column("audit_key", sa.Text()))
    op.add_column("results", sa.Column("outline_mm", sa.Double()))
    op.add_column("series", sa.Column("doubted_until", sa.DateTime()))
    op.add_column("courses", sa.Column("goals", sa.JSON()))
    _table(
        "daily_doses",
        _owner("result_id", "results"),
        *_texts("wanted"),
        *_texts("made", "problem", "radiation", "beam", nullable=True),
        *map(_flag, ("is_owed", "is_chained", "is_accumulated")),
        *(sa.Column(name, sa.Integer()) for name in ("delivered", "total")),
        sa.Column("claimed_at", sa.DateTime()),
        sa.Column("depth_mm", sa.Double()),
        sa.Column("record", sa.JSON()),
        sa.UniqueConstraint("result_id", name="uq_daily_doses_result_id"),
    )
    _table(
        "decisions",
        _owner("scan_id", "scans"),
        *_texts("choice", "note", "decided_by"),
        sa.Column("decided_at", sa.DateTime(), nullable=False),
        _flag("void"),
    )
    _table(
        "aliases",
        *_texts("site", "name", "organ"),
        sa.Column("rivals", sa.JSON(), nullable=False),
        sa.UniqueConstraint("site", "name", name="uq_aliases_site_name"),
    )
    _table(
        "users",
        *_texts("name", "role"),
        *_texts("password_hash", "subject", nullable=True),
        *map(_flag, ("by_oidc", "disabled")),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("locked_until", sa.DateTime()),
        sa.UniqueConstraint("name", name="uq_users_name"),
    )
    _table(
        "sign_ins",
        _owner("user_id", "users"),
        *_texts("digest"),
        *(sa.Column(name, sa.Boolean(), nullable=False) for name in ("is_link", "by_link")),
        sa.Column("expires_at", sa.DateTime(), nullable=False),
        sa.UniqueConstraint("digest", name="uq_sign_ins_digest"),
    )
    _table(
        "audit",
        sa.Column("at", sa.DateTime(), nullable=False),
        *_texts("actor", "action", "detail"),
        *_texts("patient_key", nullable=True),
        sa.Column("scan", sa.Integer()),
    )
    for table, columns in {
        "patients": ("audit_key",),
        "series": ("acquired_at", "received_at"),
        "results": ("folder",),
        "daily_doses": ("is_owed",),
        "decisions": ("scan_id",),
        "sign_ins": ("user_id",),
        "audit": ("at", "patient_key", "scan"),
    }.items():
        for column in columns:
            op.create_index(f"ix_{table}_{column}", table, [column])
    refusal = "'The audit trail is append-only'"
    if op.get_bind().dialect.name == "sqlite":
        for deed in ("update", "delete"):
            op.execute(f"CREATE TRIGGER no_{deed} BEFORE {deed} ON audit BEGIN SELECT RAISE(ABORT, {refusal}); END")
    else:
        body = f"$$ BEGIN RAISE EXCEPTION {refusal}; END $$"
        op.execute(f"CREATE OR REPLACE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS {body}")
        op.execute("CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON audit EXECUTE FUNCTION refuse()")
