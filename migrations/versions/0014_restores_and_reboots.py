"""Restores and reboots"""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.create_table(
        "finding",
        sa.Column("machine_id", sa.String(), nullable=False),
        sa.Column("disk_id", sa.String(), nullable=False),
        sa.Column("found", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("delete_asked_at", sa.DateTime(timezone=True), nullable=True),
        sa.ForeignKeyConstraint(["machine_id"], ["machine.id"], name=op.f("fk_finding_machine_id")),
        sa.PrimaryKeyConstraint("machine_id", "disk_id", name=op.f("pk_finding")),
    )
    flags = (("machine", "is_on_hold"), ("machine", "has_listed"), ("start", "comes_back"))
    for table, name in flags:
        op.add_column(
            table, sa.Column(name, sa.Boolean(), server_default=sa.false(), nullable=False)
        )
    op.create_index("ix_start_comes_back", "start", ["comes_back"])
