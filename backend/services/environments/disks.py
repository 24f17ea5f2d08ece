"""The disks that machines keep, for whoever has to make room."""

from datetime import datetime

from pydantic import BaseModel
from sqlmodel import col, select

from backend.services.actors import Actor
from backend.services.lab import Lab
from backend.services.people import standing
from backend.store.tables import NOBODY, Disk, Environment, Machine, Person, Start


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
    query = (
        select(Disk, Environment, Person, Start)
        .join(Environment, col(Environment.id) == Disk.environment_id)
        .join(Person, col(Person.id) == Environment.owner_id)
        .join(Start, col(Start.id) == Environment.start_id)
        .where(col(Disk.deleted_at).is_(None), Person.id != NOBODY)
        .order_by(Person.name, Environment.name, Disk.id)
    )
    with lab.database.read() as session:
        machines = dict(session.exec(select(Machine.id, Machine.name)).all())
        return [
            DiskView(
                id=disk.id,
                owner=owner.name,
                name=environment.name,
                machine=machines[disk.machine_id],
                size_bytes=disk.size_bytes,
                used_bytes=start.inside and start.inside.usage and start.inside.usage.disk_bytes,
                created_at=environment.created_at,
                stopped_at=start.ended_at,
                is_a_copy=bool(disk.copy_of),
                is_being_deleted=bool(disk.delete_asked_at),
                owner_is_gone=not standing.is_welcome(lab, owner),
            )
            for disk, environment, owner, start in session.exec(query)
        ]
