"""Finds environments, with the rows that tell their state, for those who may see them."""

from dataclasses import dataclass
from typing import Any

from sqlmodel import Session, col, select

from backend.protocol.names import folded
from backend.protocol.quantities import quoted
from backend.services import topics
from backend.services.actors import Actor
from backend.services.errors import NotFound
from backend.store.changes import announce
from backend.store.tables import Environment, Lease, Machine, Person, Start


@dataclass(frozen=True)
class Record:
    environment: Environment
    owner: Person
    start: Start
    lease: Lease
    machine: Machine

    def announce(self, session: Session) -> None:
        announce(
            session, topics.ROOM, topics.orders(self.machine.id), topics.environments(self.owner.id)
        )


def find(session: Session, actor: Actor, name: str, owner: str | None = None) -> Record:
    """Another person's environment is not found, in the same words whether it exists or not."""
    owner = folded(owner or actor.name)
    found = visible(session, actor, Person.name == owner, Environment.name == folded(name))
    if not found:
        if owner == actor.name:
            raise NotFound(f"You have no environment named {quoted(name)}.")
        raise NotFound(f"You can see no environment of {quoted(owner)} named {quoted(name)}.")
    return found[0]


def visible(session: Session, actor: Actor, *conditions: Any) -> list[Record]:
    # SQLModel types a select of up to four tables.
    tables: tuple[Any, ...] = (Environment, Person, Start, Lease, Machine)
    query = (
        select(*tables)
        .join(Person, col(Person.id) == Environment.owner_id)
        .join(Start, col(Start.id) == Environment.start_id)
        .join(Lease, col(Lease.id) == Start.lease_id)
        .join(Machine, col(Machine.id) == Start.machine_id)
        .where(col(Environment.deleted_at).is_(None), *conditions)
        .order_by(Person.name, Environment.name)
    )
    if not actor.is_admin:
        query = query.where(Environment.owner_id == actor.id)
    return [Record(*row) for row in session.exec(query)]
