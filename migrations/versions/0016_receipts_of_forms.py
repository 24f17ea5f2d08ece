"""Receipts of forms"""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.create_table(
        "form_receipt",
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("request_id", sa.String(), nullable=False),
        sa.Column("person_id", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("response", sa.String(), nullable=True),
        sa.ForeignKeyConstraint(
            ["person_id"],
            ["person.id"],
            name=op.f("fk_form_receipt_person_id"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_form_receipt")),
    )
    with op.batch_alter_table("form_receipt", schema=None) as batch_op:
        batch_op.create_index(
            batch_op.f("ix_form_receipt_created_at"), ["created_at"], unique=False
        )
        batch_op.create_index(batch_op.f("ix_form_receipt_person_id"), ["person_id"], unique=False)
        batch_op.create_index(
            "ix_form_receipt_with_response",
            ["created_at"],
            unique=False,
            sqlite_where=sa.text("response IS NOT NULL"),
            postgresql_where=sa.text("response IS NOT NULL"),
        )
