"""Held room, retiring and overrides"""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    with op.batch_alter_table("audit_entry", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_audit_entry_subject"), ["subject"], unique=False)

    with op.batch_alter_table("lease", schema=None) as batch_op:
        batch_op.add_column(
            sa.Column("overridden_until", sa.DateTime(timezone=True), nullable=True)
        )

    with op.batch_alter_table("machine", schema=None) as batch_op:
        batch_op.add_column(sa.Column("held_back", sa.JSON(none_as_null=True), nullable=True))
        batch_op.add_column(
            sa.Column("is_retiring", sa.Boolean(), server_default=sa.false(), nullable=False)
        )
        batch_op.add_column(sa.Column("retired_at", sa.DateTime(timezone=True), nullable=True))
