"""Space of disks"""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    with op.batch_alter_table("disk", schema=None) as batch_op:
        batch_op.add_column(
            sa.Column("stored_bytes", sa.BigInteger(), server_default="0", nullable=False)
        )

    with op.batch_alter_table("start", schema=None) as batch_op:
        batch_op.add_column(
            sa.Column("space_bytes", sa.BigInteger(), server_default="0", nullable=False)
        )
