"""The pinned images of runs"""

import sqlalchemy as sa
from alembic import op

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    op.add_column("submission", sa.Column("image_id", sa.String(), nullable=True))
    op.create_table(
        "image_pin",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("submission_id", sa.BigInteger(), nullable=False),
        sa.Column("machine_id", sa.String(), nullable=False),
        sa.Column("wanted", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("may_pull", sa.Boolean(), nullable=False),
        sa.Column("source_id", sa.String(), nullable=True),
        sa.Column("secret", sa.String(), nullable=True),
        sa.Column("version", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("problem", sa.String(), nullable=False),
        sa.Column("step", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(
            ["submission_id"], ["submission.id"], name=op.f("fk_image_pin_submission_id")
        ),
        sa.ForeignKeyConstraint(
            ["machine_id"],
            ["machine.id"],
            name=op.f("fk_image_pin_machine_id"),
            deferrable=True,
            initially="DEFERRED",
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_image_pin")),
    )
    for column in ("submission_id", "machine_id", "source_id"):
        op.create_index(op.f(f"ix_image_pin_{column}"), "image_pin", [column])
