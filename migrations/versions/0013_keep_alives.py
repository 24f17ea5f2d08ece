"""Keep-alives"""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    with op.batch_alter_table("cluster", schema=None) as batch_op:
        batch_op.add_column(sa.Column("keep_alive_seconds", sa.BigInteger(), nullable=True))
        batch_op.add_column(sa.Column("kept_alive_at", sa.DateTime(timezone=True), nullable=True))
        batch_op.add_column(sa.Column("ssh_key_id", sa.String(), nullable=True))
        batch_op.create_index(
            batch_op.f("ix_cluster_kept_alive_at"), ["kept_alive_at"], unique=False
        )

    # SQLite makes the table anew, and would forget that no id is used twice.
    with op.batch_alter_table(
        "submission", table_kwargs={"sqlite_autoincrement": True}
    ) as batch_op:
        batch_op.add_column(
            sa.Column("is_watched", sa.Boolean(), server_default=sa.false(), nullable=False)
        )
