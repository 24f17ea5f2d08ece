"""People from the directory, shares and audit"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "audit_entry",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("actor", sa.String(), nullable=False),
        sa.Column("action", sa.String(), nullable=False),
        sa.Column("subject", sa.String(), nullable=False),
        sa.Column("detail", sa.String(), nullable=False),
        sa.Column("way", sa.String(), nullable=False),
        sa.Column("address", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_audit_entry")),
    )
    with op.batch_alter_table("audit_entry", schema=None) as batch_op:
        batch_op.create_index("ix_audit_entry_actor_address", ["actor", "address"], unique=False)

    op.create_table(
        "guess",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("name_digest", sa.String(), nullable=False),
        sa.Column("place", sa.String(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_guess")),
    )
    with op.batch_alter_table("guess", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_guess_at"), ["at"], unique=False)
        batch_op.create_index(batch_op.f("ix_guess_name_digest"), ["name_digest"], unique=False)
        batch_op.create_index(batch_op.f("ix_guess_place"), ["place"], unique=False)

    op.create_table(
        "membership",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("person_id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("folded_name", sa.String(), nullable=False),
        sa.Column("gid", sa.BigInteger(), nullable=True),
        sa.Column("dn", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(
            ["person_id"],
            ["person.id"],
            name=op.f("fk_membership_person_id"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_membership")),
    )
    with op.batch_alter_table("membership", schema=None) as batch_op:
        batch_op.create_index(
            batch_op.f("ix_membership_folded_name"), ["folded_name"], unique=False
        )
        batch_op.create_index(batch_op.f("ix_membership_person_id"), ["person_id"], unique=False)

    op.create_table(
        "share",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("environment_id", sa.String(), nullable=False),
        sa.Column("person_id", sa.String(), nullable=False),
        sa.Column("until", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["environment_id"],
            ["environment.id"],
            name=op.f("fk_share_environment_id"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.ForeignKeyConstraint(
            ["person_id"],
            ["person.id"],
            name=op.f("fk_share_person_id"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_share")),
        sa.UniqueConstraint(
            "environment_id", "person_id", name=op.f("uq_share_environment_id_person_id")
        ),
    )
    with op.batch_alter_table("share", schema=None) as batch_op:
        batch_op.create_index(
            batch_op.f("ix_share_environment_id"), ["environment_id"], unique=False
        )
        batch_op.create_index(batch_op.f("ix_share_person_id"), ["person_id"], unique=False)

    with op.batch_alter_table("credential", schema=None) as batch_op:
        batch_op.add_column(
            sa.Column("read_only", sa.Boolean(), nullable=False, server_default=sa.false())
        )

    with op.batch_alter_table("person", schema=None) as batch_op:
        batch_op.add_column(
            sa.Column("source", sa.String(length=32), nullable=False, server_default="local")
        )
        batch_op.add_column(sa.Column("entry_id", sa.String(), nullable=True))
        batch_op.add_column(sa.Column("principal_name", sa.String(), nullable=True))
        batch_op.add_column(sa.Column("home", sa.String(), nullable=True))
        batch_op.add_column(sa.Column("shell", sa.String(), nullable=True))
        batch_op.add_column(sa.Column("mail", sa.String(), nullable=True))
        batch_op.add_column(sa.Column("blocked", sa.String(), nullable=True))
        batch_op.add_column(sa.Column("barred", sa.String(), nullable=True))
        batch_op.drop_constraint(batch_op.f("uq_person_uid"), type_="unique")
        batch_op.create_index(batch_op.f("ix_person_entry_id"), ["entry_id"], unique=False)
        batch_op.create_index(batch_op.f("ix_person_uid"), ["uid"], unique=False)

    with op.batch_alter_table("ssh_key", schema=None) as batch_op:
        batch_op.add_column(
            sa.Column("source", sa.String(length=32), nullable=False, server_default="local")
        )

    op.add_column("start", sa.Column("owner", sa.JSON(none_as_null=True)))
    _give_starts_their_owners()
    with op.batch_alter_table("start", schema=None) as batch_op:
        batch_op.alter_column("owner", nullable=False)


def _give_starts_their_owners() -> None:
    connection = op.get_bind()
    start = sa.table("start", sa.column("environment_id"), sa.column("owner", sa.JSON()))
    owners = sa.text(
        "SELECT e.id, p.name, p.uid, p.gid FROM environment e JOIN person p ON p.id = e.owner_id"
    )
    for environment_id, name, uid, gid in connection.execute(owners).all():
        its_starts = start.update().where(start.c.environment_id == environment_id)
        connection.execute(its_starts.values(owner={"name": name, "uid": uid, "gid": gid}))
