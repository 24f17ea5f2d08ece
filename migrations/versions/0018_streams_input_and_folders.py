"""Streams, input and folders of runs"""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.add_column("log_piece", sa.Column("stderr", sa.JSON(), server_default="[]", nullable=False))
    op.add_column("command", sa.Column("folder", sa.JSON(none_as_null=True), nullable=True))
    for column in (
        sa.Column("input_bytes", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("input_due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("input_is_abandoned", sa.Boolean(), server_default=sa.false(), nullable=False),
    ):
        op.add_column("submission", column)
    op.create_table(
        "input_piece",
        sa.Column("submission_id", sa.BigInteger(), nullable=False),
        sa.Column("begins", sa.BigInteger(), nullable=False),
        sa.Column("ends", sa.BigInteger(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["submission_id"], ["submission.id"], name=op.f("fk_input_piece_submission_id")
        ),
        sa.PrimaryKeyConstraint("submission_id", "begins", name=op.f("pk_input_piece")),
    )
