"""Large labs"""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("machine", sa.Column("stamp", sa.String(), server_default="", nullable=False))
    op.add_column(
        "machine", sa.Column("silence_seconds", sa.BigInteger(), server_default="0", nullable=False)
    )
    op.create_index(op.f("ix_environment_created_at"), "environment", ["created_at"])
    for table, column in (
        ("environment", "cluster_id"),
        ("lease", "reservation_id"),
        ("start", "batch"),
    ):
        op.drop_index(f"ix_{table}_{column}", table)
        _index(f"ix_{table}_{column}", table, column, f"{column} IS NOT NULL")
    _index("ix_disk_copies", "disk", "id", "copy_of IS NOT NULL AND delete_asked_at IS NULL")


def _index(name: str, table: str, column: str, condition: str) -> None:
    where = sa.text(condition)
    op.create_index(name, table, [column], sqlite_where=where, postgresql_where=where)
