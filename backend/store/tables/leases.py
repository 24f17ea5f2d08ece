"""Leases, reservations, maintenance and the queue."""

from datetime import datetime

from pydantic import BaseModel
from sqlmodel import Field

from backend.protocol.spec import WHOLE_GPU, Spec
from backend.store.columns import (
    big_int,
    document,
    flag,
    foreign_id,
    random_id,
    string_list,
    text_column,
)
from backend.store.tables.base import Table, index_if_set, index_until


class Lease(Table, table=True):
    """The hold of one start, or of one occurrence of a reservation, on a machine's resources."""

    __table_args__ = (
        index_until("ix_lease_present", "released_at", "machine_id"),
        index_if_set("lease", "reservation_id"),
    )

    id: str = random_id()
    machine_id: str = foreign_id("machine")
    person_id: str = foreign_id("person")
    cpu_millis: int = big_int()
    memory_bytes: int = big_int()
    cards: list[str] = string_list()
    card_millis: int = big_int(default=WHOLE_GPU, sa_column_kwargs={"server_default": "1000"})
    starts_at: datetime
    guaranteed_until: datetime
    booked_at: datetime | None = None
    released_at: datetime | None = None
    note: str = text_column()
    """Why a start's guarantee ends when it does, or why a reservation cannot be kept."""

    # Only for a start.
    duration_seconds: int | None = big_int(default=None)
    """Without a duration, the guarantee renews itself. With 0, it does not."""
    asked_until: datetime | None = None
    """The end that was requested, to which a shortened guarantee returns when it can."""
    draws_on: str | None = Field(default=None, index=True)
    own_until: datetime | None = None
    """The guarantee's end without the reservation that the lease uses, if that is earlier."""
    asked_at: datetime | None = None
    """When the owner last extended the guarantee."""
    overridden_until: datetime | None = None
    """An end that an admin has set. No quota shortens it, and no renewal goes beyond it."""
    idle_warned_at: datetime | None = None
    stop_at: datetime | None = None
    """When the environment will be preempted. It is set when the owner is warned."""

    # Only for a reservation.
    reservation_id: str | None = None
    seat: int = Field(default=0, sa_column_kwargs={"server_default": "0"})
    """The seat's number, from 0. An occurrence has one lease for each seat."""
    disk_bytes: int = big_int(default=0, sa_column_kwargs={"server_default": "0"})
    """Space reserved for a disk that does not exist yet."""
    has_started_environment: bool = flag()
    used_at: datetime | None = None

    @property
    def renews(self) -> bool:
        return self.duration_seconds is None


class Reservation(Table, table=True):
    __table_args__ = (
        index_until("uq_reservation_name", "ended_at", "owner_id", "name", unique=True),
    )

    id: str = random_id()
    owner_id: str = foreign_id("person")
    name: str
    group: str | None = None
    """The group whose members may use the reservation, in lower case."""
    spec: Spec = document(Spec)
    starts_at: datetime
    ends_at: datetime
    """The start and the end of the first occurrence, as they were requested."""
    weeks: int
    seats: int | None = None
    """How many times the spec is reserved. Each member of the group can then use one seat."""
    starting_point: str | None = None
    """The id of the snapshot from which the environment in each seat is copied."""
    time_zone: str
    environment_id: str | None = Field(default=None, index=True)
    deleted_environment_id: str | None = None
    """The deleted environment that the reservation was to start. An undelete reconnects it."""
    made_environment: bool = flag()
    batch: str | None = Field(default=None, index=True)
    """Shared by the reservations of cluster members that were booked together."""
    revision: int = 0
    created_at: datetime
    ended_at: datetime | None = None


class DisplacedOccurrence(BaseModel, frozen=True):
    """One occurrence of a reservation, as it was before maintenance was planned."""

    lease_id: str
    reservation_id: str
    machine_id: str
    cards: tuple[str, ...]
    span: tuple[datetime, datetime]
    left: tuple[datetime, datetime] | None = None
    """The part of `span` that the occurrence kept, on whichever machine."""
    was_last: bool = False
    """The whole reservation ended with it."""
    deleted_environment: str | None = None
    """The name of an environment that was created for the reservation and deleted with it."""


class DisplacedGuarantee(BaseModel, frozen=True):
    lease_id: str
    until: datetime
    own_until: datetime | None


class Displaced(BaseModel, frozen=True):
    occurrences: tuple[DisplacedOccurrence, ...] = ()
    guarantees: tuple[DisplacedGuarantee, ...] = ()


class Maintenance(Table, table=True):
    id: str = random_id()
    machine_id: str = foreign_id("machine")
    starts_at: datetime
    ends_at: datetime
    reason: str
    created_at: datetime
    displaced: Displaced | None = document(Displaced, nullable=True, default=None)
    """The reservations and guarantees that are restored if the maintenance is cancelled."""


class QueueEntry(Table, table=True):
    __tablename__ = "queue_entry"

    environment_id: str = Field(primary_key=True, foreign_key="environment.id")
    number: int = big_int()
    """This increases in the order of the requests."""
    priority: int
    duration_seconds: int | None = big_int(default=None)
    place: int
    batch: str | None = None
    """Shared by cluster members that wait together, in the same place."""
    aging_since: datetime | None = None
    """When the entry became one of its owner's few oldest, whose waiting time counts."""
    # The planned start, which no later entry may delay.
    machine_id: str | None = None
    cards: list[str] = string_list()
    starts_at: datetime | None = None
    ends_at: datetime | None = None
