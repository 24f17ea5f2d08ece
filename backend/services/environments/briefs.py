"""Many environments in a few words each, to count them or to pick a page of them."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy.orm import defer
from sqlmodel import col, select

from backend.services.actors import Actor
from backend.services.environments import records, view
from backend.services.lab import Lab
from backend.services.machines import states
from backend.store.tables import Environment, Machine, Person, Start

_UNREAD: list[Any] = [Environment.spec, Environment.host_key, Start.owner, Start.inside]
_UNREAD += [Start.endpoint, Machine.inventory, Machine.surroundings]


@dataclass(frozen=True, slots=True)
class Named:
    id: str
    owner: str
    name: str


@dataclass(frozen=True, slots=True)
class Brief(Named):
    machine: str | None
    state: view.State
    idle: bool
    borrowed: bool
    is_queued: bool

    @property
    def words(self) -> tuple[str | None, ...]:
        return self.owner, self.name, self.machine, self.state, "idle" * self.idle


def names(lab: Lab, actor: Actor, owner: str | None = None, everyone: bool = False) -> list[Named]:
    """Of those in `view.listing`."""
    query = select(Environment.id, Person.name, Environment.name).join(Person)
    query = query.where(*records.PRESENT, *records.seen_by(lab, actor))
    query = query.where(*records.listed(lab, actor, owner, everyone))
    with lab.database.read() as session:
        return [
            Named(*row) for row in session.exec(query.order_by(Person.name, col(Environment.name)))
        ]


def of_everyone(lab: Lab, actor: Actor) -> list[Brief]:
    with lab.database.read() as session:
        found = records.visible(lab, session, actor, options=[defer(one) for one in _UNREAD])
        return [_brief(lab, one) for one in found]


def _brief(lab: Lab, record: records.Record) -> Brief:
    run = None if record.entry else record.run
    return Brief(
        id=record.environment.id,
        owner=record.owner.name,
        name=record.environment.name,
        machine=record.machine.name if record.machine else None,
        state=view.state_of(lab, record),
        idle=bool(run and states.is_idle(lab, run.start.quiet_seconds)),
        borrowed=bool(run and run.lease.guaranteed_until <= lab.now()),
        is_queued=bool(record.entry),
    )
