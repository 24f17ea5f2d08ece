"""Who holds room now, and what they make of it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from pydantic import BaseModel
from sqlmodel import Session, col, select

from backend.protocol.cards import Card
from backend.protocol.spec import WHOLE_CARD
from backend.protocol.usage import Usage
from backend.services.lab import Lab
from backend.services.machines import states
from backend.services.reservations.records import Booking
from backend.store.tables import NOBODY, Environment, Lease, Person, Start

_COLUMNS: list[Any] = [col(Person.name).label("owner"), Environment.name, Start.machine_id]
_COLUMNS += [Start.is_held_back, Start.inside, Start.quiet_seconds, Lease.person_id, Lease.draws_on]
_COLUMNS += [Lease.cpu_millis, Lease.memory_bytes, Lease.cards, Lease.card_millis]
_COLUMNS += [Lease.guaranteed_until]
_STARTS = (
    select(*_COLUMNS)
    .select_from(Start)
    .join(Environment, col(Environment.id) == Start.environment_id)
    .join(Person, col(Person.id) == Environment.owner_id)
    .join(Lease, col(Lease.id) == Start.lease_id)
    .where(col(Start.ended_at).is_(None))
    .order_by(col(Start.created_at), Start.id)
)


class Hold(NamedTuple):
    """A start's room, or the part of an open reservation on which nobody draws."""

    owner: str
    name: str
    machine_id: str
    is_reservation: bool
    cpu_millis: int
    memory_bytes: int
    cards: dict[str, int]
    """Thousandths, by UUID."""
    usage: Usage | None
    """None without figures."""
    idle_seconds: int | None
    is_guaranteed: bool


class Amounts(BaseModel):
    cpus: float
    memory_bytes: int
    gpus: float


def present(
    lab: Lab, session: Session, bookings: list[Booking], heard: set[str], *of_starts: Any
) -> tuple[list[Hold], list[Hold]]:
    """People's, and what is lent."""
    now, found, lent, drawing = lab.now(), [], [], defaultdict(list)
    for row in session.exec(_STARTS.where(*of_starts)):
        if row.person_id == NOBODY:
            lent.append(_of_start(lab, row, now, is_heard=False))
        elif not row.is_held_back:
            found.append(_of_start(lab, row, now, row.machine_id in heard))
            drawing[row.draws_on].append(row)
    found += [
        _of_reservation(lab, booking, lease, drawing[lease.id])
        for booking in bookings
        for lease in booking.leases
        if lease.starts_at <= now < lease.guaranteed_until and not lease.note
    ]
    return [one for one in found if one.cpu_millis or one.memory_bytes or one.cards], lent


def leased(holds: Iterable[Hold]) -> Amounts:
    holds = list(holds)
    return Amounts(
        cpus=sum(one.cpu_millis for one in holds) / 1000,
        memory_bytes=sum(one.memory_bytes for one in holds),
        gpus=sum(sum(one.cards.values()) for one in holds) / WHOLE_CARD,
    )


def used(holds: Iterable[Hold], cards: dict[str, Card]) -> Amounts:
    """A card counts by how busy it is, and is split among those who share it."""
    holds = [one for one in holds if one.usage and not one.is_reservation]

    def busy(hold: Hold) -> Iterator[float]:
        for uuid, millis in hold.cards.items():
            if card := cards.get(uuid):
                yield (card.use_percent or 0) / 100 * millis / WHOLE_CARD

    figures = [one.usage for one in holds if one.usage]
    return Amounts(
        cpus=sum(one.cpu_millis for one in figures) / 1000,
        memory_bytes=sum(one.memory_bytes for one in figures),
        gpus=round(sum(sum(busy(one)) for one in holds), 3),
    )


def _of_start(lab: Lab, row: Any, now: datetime, is_heard: bool) -> Hold:
    is_idle = is_heard and states.is_idle(lab, row.quiet_seconds)
    return Hold(
        owner=row.owner,
        name=row.name,
        machine_id=row.machine_id,
        is_reservation=False,
        cpu_millis=row.cpu_millis,
        memory_bytes=row.memory_bytes,
        cards=dict.fromkeys(row.cards, row.card_millis),
        usage=row.inside.usage if row.inside and is_heard else None,
        idle_seconds=row.quiet_seconds if is_idle else None,
        is_guaranteed=row.guaranteed_until > now,
    )


def _of_reservation(lab: Lab, booking: Booking, lease: Lease, drawing: list[Any]) -> Hold:
    cards = {
        uuid: lease.card_millis - sum(one.card_millis for one in drawing if uuid in one.cards)
        for uuid in lease.cards
    }
    return Hold(
        owner=booking.owner.name,
        name=booking.name,
        machine_id=lease.machine_id,
        is_reservation=True,
        cpu_millis=max(0, lease.cpu_millis - sum(one.cpu_millis for one in drawing)),
        memory_bytes=max(0, lease.memory_bytes - sum(one.memory_bytes for one in drawing)),
        cards={uuid: millis for uuid, millis in cards.items() if millis > 0},
        usage=None,
        idle_seconds=None if drawing else int((lab.now() - lease.starts_at).total_seconds()),
        is_guaranteed=True,
    )
