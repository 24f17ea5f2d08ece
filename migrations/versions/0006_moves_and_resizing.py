"""Moves and resizing"""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    with op.batch_alter_table("disk", schema=None) as batch_op:
        batch_op.add_column(sa.Column("copy_of", sa.String(), nullable=True))
        batch_op.add_column(sa.Column("secret", sa.String(), nullable=True))
        batch_op.add_column(sa.Column("has_scratch", sa.Boolean(), nullable=True))

    with op.batch_alter_table("start", schema=None) as batch_op:
        batch_op.add_column(
            sa.Column("is_resizing", sa.Boolean(), server_default=sa.false(), nullable=False)
        )
        batch_op.add_column(sa.Column("next_spec", sa.JSON(none_as_null=True), nullable=True))
        batch_op.add_column(sa.Column("warning", sa.String(), server_default="", nullable=False))
