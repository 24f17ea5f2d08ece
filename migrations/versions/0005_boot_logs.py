"""Boot logs"""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "bootlog",
        sa.Column("environment_id", sa.String(), nullable=False),
        sa.Column("text", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(
            ["environment_id"], ["environment.id"], name=op.f("fk_bootlog_environment_id")
        ),
        sa.PrimaryKeyConstraint("environment_id", name=op.f("pk_bootlog")),
    )
