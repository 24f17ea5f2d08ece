"""The disks that machines keep, for whoever has to make room."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel
from sqlmodel import col, select

from backend.services.actors import Actor
from backend.services.lab import Lab
from backend.services.people import standing
from backend.store.tables import NOBODY, Disk, Environment, Machine, Person, Start

_COLUMNS: list[Any] = [Disk.id, Disk.size_bytes, Disk.copy_of, Disk.delete_asked_at]
_COLUMNS += [Environment.name, Environment.created_at, Start.inside, Start.ended_at]
_COLUMNS += [col(Person.name).label("owner"), col(Machine.name).label("machine")]
_DISKS = (
    select(*_COLUMNS)
    .select_from(Disk)
    .join(Machine, col(Machine.id) == Disk.machine_id)
    .join(Environment, col(Environment.id) == Disk.environment_id)
    .join(Person, col(Person.id) == Environment.owner_id)
    .join(Start, col(Start.id) == Environment.start_id)
    .where(col(Disk.deleted_at).is_(None), Person.id != NOBODY)
    .order_by(Person.name, Environment.name, Disk.id)
)


class DiskView(BaseModel):
    id: str
    owner: str
    name: str
    """Of its environment."""
    machine: str
    size_bytes: int
    used_bytes: int | None
    """As last seen while it ran."""
    created_at: datetime
    stopped_at: datetime | None
    """None while it runs."""
    is_a_copy: bool
    is_being_deleted: bool
    owner_is_gone: bool


def listing(lab: Lab, actor: Actor) -> list[DiskView]:
    actor.must_be_admin("list everyone's disks")
    with lab.database.read() as session:
        people = session.exec(select(Person))
        gone = {one.name for one in people if not standing.is_welcome(lab, one)}
        return [
            DiskView(
                id=row.id,
                owner=row.owner,
                name=row.name,
                machine=row.machine,
                size_bytes=row.size_bytes,
                used_bytes=row.inside and row.inside.usage and row.inside.usage.disk_bytes,
                created_at=row.created_at,
                stopped_at=row.ended_at,
                is_a_copy=bool(row.copy_of),
                is_being_deleted=bool(row.delete_asked_at),
                owner_is_gone=row.owner in gone,
            )
            for row in session.exec(_DISKS)
        ]
