"""The trash"""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.add_column("environment", sa.Column("purge_at", sa.DateTime(timezone=True), nullable=True))
    op.add_column(
        "environment",
        sa.Column("is_run_disk", sa.Boolean(), server_default=sa.false(), nullable=False),
    )
    op.add_column("reservation", sa.Column("deleted_environment_id", sa.String(), nullable=True))
    is_set = sa.text("purge_at IS NOT NULL")
    op.create_index(
        "ix_environment_purge_at",
        "environment",
        ["purge_at"],
        sqlite_where=is_set,
        postgresql_where=is_set,
    )
