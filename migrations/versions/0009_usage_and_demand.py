"""Usage over time"""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "sample",
        sa.Column("kind", sa.Integer(), nullable=False),
        sa.Column("grain", sa.Integer(), nullable=False),
        sa.Column("slot", sa.BigInteger(), nullable=False),
        sa.Column("subject", sa.String(), nullable=False),
        sa.Column("seconds", sa.BigInteger(), nullable=False),
        sa.Column("heard_seconds", sa.BigInteger(), nullable=False),
        sa.Column("held_cpu", sa.BigInteger(), nullable=False),
        sa.Column("held_memory", sa.BigInteger(), nullable=False),
        sa.Column("held_gpu", sa.BigInteger(), nullable=False),
        sa.Column("held_gpu_memory", sa.BigInteger(), nullable=False),
        sa.Column("held_disk", sa.BigInteger(), nullable=False),
        sa.Column("watched_cpu", sa.BigInteger(), nullable=False),
        sa.Column("watched_memory", sa.BigInteger(), nullable=False),
        sa.Column("watched_gpu", sa.BigInteger(), nullable=False),
        sa.Column("watched_gpu_memory", sa.BigInteger(), nullable=False),
        sa.Column("watched_disk", sa.BigInteger(), nullable=False),
        sa.Column("used_cpu", sa.BigInteger(), nullable=False),
        sa.Column("used_memory", sa.BigInteger(), nullable=False),
        sa.Column("used_gpu", sa.BigInteger(), nullable=False),
        sa.Column("used_gpu_memory", sa.BigInteger(), nullable=False),
        sa.Column("used_disk", sa.BigInteger(), nullable=False),
        sa.Column("booked_cpu", sa.BigInteger(), nullable=False),
        sa.Column("booked_memory", sa.BigInteger(), nullable=False),
        sa.Column("booked_gpu", sa.BigInteger(), nullable=False),
        sa.Column("offered_cpu", sa.BigInteger(), nullable=False),
        sa.Column("offered_memory", sa.BigInteger(), nullable=False),
        sa.Column("offered_gpu", sa.BigInteger(), nullable=False),
        sa.Column("outside_cpu", sa.BigInteger(), nullable=False),
        sa.Column("outside_memory", sa.BigInteger(), nullable=False),
        sa.Column("outside_gpu", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "grain", "slot", "subject", name=op.f("pk_sample")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "tally",
        sa.Column("machine_id", sa.String(), nullable=False),
        sa.Column("until", sa.BigInteger(), nullable=False),
        sa.Column("heard_until", sa.BigInteger(), nullable=False),
        sa.Column("offer", sa.JSON(), nullable=False),
        sa.Column("card_sizes", sa.JSON(), nullable=False),
        sa.Column("sums", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("machine_id", name=op.f("pk_tally")),
    )
    op.create_table(
        "need",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("person_id", sa.String(), nullable=False),
        sa.Column("short", sa.String(), nullable=False),
        sa.Column("hardware", sa.String(), nullable=False),
        sa.Column("never", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("cpu_millis", sa.BigInteger(), nullable=False),
        sa.Column("memory_bytes", sa.BigInteger(), nullable=False),
        sa.Column("disk_bytes", sa.BigInteger(), nullable=False),
        sa.Column("gpu_millis", sa.BigInteger(), nullable=False),
        sa.Column("began_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("ended_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("refusals", sa.BigInteger(), nullable=False),
        sa.Column("environment_id", sa.String(), nullable=True),
        sa.Column("was_served", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.ForeignKeyConstraint(
            ["person_id"],
            ["person.id"],
            name=op.f("fk_need_person_id"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_need")),
    )
    with op.batch_alter_table("need", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_need_ended_at"), ["ended_at"], unique=False)
        batch_op.create_index(batch_op.f("ix_need_person_id"), ["person_id"], unique=False)
        batch_op.create_index(
            "ix_need_waiting",
            ["environment_id"],
            unique=False,
            sqlite_where=sa.text("ended_at IS NULL"),
            postgresql_where=sa.text("ended_at IS NULL"),
        )
