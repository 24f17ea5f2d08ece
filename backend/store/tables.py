"""The tables. A change here needs a migration, and a test fails until it has one."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import Index, MetaData, UniqueConstraint, text
from sqlmodel import Field, SQLModel

from backend.protocol.messages import Condition, Endpoint, Inventory, Observed, Owner, Wanted
from backend.protocol.spec import Spec
from backend.store.columns import big, counted_id, document, id_of, own_id, word


class Table(SQLModel):
    # SQLite can only alter a constraint that has a name.
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )


def _index_until(name: str, ended: str, *columns: str, unique: bool = False) -> Index:
    """An index of the present, which does not grow with the history kept beside it."""
    present = text(f"{ended} IS NULL")
    return Index(name, *columns, unique=unique, sqlite_where=present, postgresql_where=present)


class Fact(Table, table=True):
    """Single values, such as the lab's id."""

    name: str = Field(primary_key=True)
    value: str


class Topic(Table, table=True):
    """When something last changed that someone may be waiting on."""

    name: str = Field(primary_key=True)
    revision: int = big(index=True)


class Role(StrEnum):
    ADMIN = "admin"
    MANAGER = "manager"
    MEMBER = "member"


class Source(StrEnum):
    LOCAL = "local"
    DIRECTORY = "directory"


class Person(Table, table=True):
    """A local account, or what the directory last said of someone who has been here."""

    id: str = own_id()
    name: str = Field(unique=True)
    source: Source = word(Source, default=Source.LOCAL)
    entry_id: str | None = Field(default=None, index=True)
    principal_name: str | None = None
    """The name as the KDC spells it, where letter case counts."""
    # Not unique: a directory may give the number of someone who has left to someone else.
    uid: int = big(index=True)
    gid: int = big()
    home: str | None = None
    shell: str | None = None
    mail: str | None = None
    role: Role = word(Role, default=Role.MEMBER)
    """That of a local account. Others' roles follow from their groups."""
    password_hash: str | None = None
    created_at: datetime
    blocked: str | None = None
    """The reason of the admin who shut them out."""
    barred: str | None = None
    """Why the directory shuts them out."""


class Membership(Table, table=True):
    id: str = own_id()
    person_id: str = id_of("person")
    name: str
    folded_name: str = Field(index=True)
    gid: int | None = big(default=None)
    dn: str


class SshKey(Table, table=True):
    __tablename__ = "ssh_key"
    __table_args__ = (UniqueConstraint("person_id", "fingerprint"),)

    id: str = own_id()
    person_id: str = id_of("person")
    fingerprint: str
    key: str
    comment: str
    source: Source = word(Source, default=Source.LOCAL)
    created_at: datetime


class CredentialKind(StrEnum):
    TOKEN = "token"
    COOKIE = "cookie"
    LINK = "link"
    MARK = "mark"
    """Of a browser that has signed in before. It opens nothing, and has tries of its own."""


class Credential(Table, table=True):
    id: str = own_id()
    person_id: str = id_of("person")
    kind: CredentialKind = word(CredentialKind)
    name: str
    digest: str = Field(unique=True)
    read_only: bool = False
    created_at: datetime
    expires_at: datetime


class Guess(Table, table=True):
    """A recent password that was wrong, or is being checked."""

    id: str = own_id()
    name_digest: str = Field(index=True)
    place: str = Field(index=True)
    at: datetime = Field(index=True)


class AuditEntry(Table, table=True):
    """Never changed. It holds names, as they were then."""

    __tablename__ = "audit_entry"
    __table_args__ = (Index("ix_audit_entry_actor_address", "actor", "address"),)

    id: int | None = counted_id()
    at: datetime
    actor: str
    action: str
    subject: str
    detail: str
    way: str
    address: str


class Enrolment(Table, table=True):
    """A one-time token that an agent trades for the credential of the machine with this name."""

    machine_name: str = Field(primary_key=True)
    digest: str = Field(unique=True)
    expires_at: datetime


class Machine(Table, table=True):
    id: str = own_id()
    name: str = Field(unique=True)
    credential_digest: str = Field(unique=True)
    created_at: datetime
    # Observed: only its agent changes what follows.
    inventory: Inventory | None = document(Inventory, nullable=True, default=None)
    condition: Condition = word(Condition, default=Condition.PREPARING)
    detail: str = ""
    free_disk_bytes: int = big(default=0)
    seen_at: datetime | None = None
    epoch: int = big(default=0)
    sequence: int = big(default=0)


class Environment(Table, table=True):
    __table_args__ = (
        _index_until("uq_environment_name", "deleted_at", "owner_id", "name", unique=True),
    )

    id: str = own_id()
    owner_id: str = id_of("person")
    name: str
    spec: Spec = document(Spec)
    duration_seconds: int | None = big(default=None)
    host_key: str = Field(repr=False)
    start_id: str
    """Its latest start, which names its disk, lease and machine."""
    created_at: datetime
    delete_asked_at: datetime | None = None
    deleted_at: datetime | None = None


class Share(Table, table=True):
    """Lets a colleague into an environment."""

    __table_args__ = (UniqueConstraint("environment_id", "person_id"),)

    id: str = own_id()
    environment_id: str = id_of("environment")
    person_id: str = id_of("person")
    until: datetime


class Disk(Table, table=True):
    """One copy of an environment's files. It takes room until its deletion is confirmed."""

    __table_args__ = (_index_until("ix_disk_present", "deleted_at", "machine_id"),)

    id: str = own_id()
    environment_id: str = id_of("environment")
    machine_id: str = id_of("machine")
    size_bytes: int = big()
    created_at: datetime
    delete_asked_at: datetime | None = None
    # Observed.
    made_at: datetime | None = None
    deleted_at: datetime | None = None


class Lease(Table, table=True):
    __table_args__ = (_index_until("ix_lease_present", "released_at", "machine_id"),)

    id: str = own_id()
    machine_id: str = id_of("machine")
    person_id: str = id_of("person")
    cpu_millis: int = big()
    memory_bytes: int = big()
    starts_at: datetime
    guaranteed_until: datetime
    released_at: datetime | None = None


class Start(Table, table=True):
    """One run of an environment, from the order to start it until the report that it has ended."""

    __table_args__ = (_index_until("ix_start_present", "ended_at", "machine_id"),)

    id: str = own_id()
    environment_id: str = id_of("environment")
    machine_id: str = id_of("machine")
    lease_id: str = id_of("lease")
    disk_id: str = id_of("disk")
    owner: Owner = document(Owner)
    """Their account in this run. What the directory changes counts from the next."""
    placement: str
    wanted: Wanted = word(Wanted, default=Wanted.RUNNING)
    created_at: datetime
    # Observed.
    observed: Observed = word(Observed, default=Observed.UNKNOWN)
    detail: str = ""
    endpoint: Endpoint | None = document(Endpoint, nullable=True, default=None)
    ran_at: datetime | None = None
    ended_at: datetime | None = None
