"""Who holds room now, and what they make of it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pydantic import BaseModel
from sqlmodel import Session, col

from backend.protocol.cards import Card
from backend.protocol.spec import WHOLE_CARD
from backend.protocol.usage import Usage
from backend.services import capacity
from backend.services.environments import runs
from backend.services.environments.runs import Run
from backend.services.lab import Lab
from backend.services.reservations.records import Booking
from backend.store.tables import NOBODY, Lease, Start


@dataclass(frozen=True)
class Hold:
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


def present(lab: Lab, session: Session, bookings: list[Booking], heard: set[str]) -> list[Hold]:
    now, running = lab.now(), runs.present(session, col(Start.is_held_back).is_(False))
    drawing = defaultdict(list)
    for run in running:
        drawing[run.lease.draws_on].append(run.lease)
    found = [_of_start(lab, run, run.start.machine_id in heard) for run in running]
    found += [
        _of_reservation(lab, booking, lease, drawing[lease.id])
        for booking in bookings
        for lease in booking.leases
        if lease.starts_at <= now < lease.guaranteed_until and not lease.note
    ]
    return [one for one in found if one.cpu_millis or one.memory_bytes or one.cards]


def lent(lab: Lab, session: Session) -> list[Hold]:
    nobodys = runs.of_any_time(session, col(Start.ended_at).is_(None), Lease.person_id == NOBODY)
    return [_of_start(lab, run, is_heard=False) for run in nobodys]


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


def _of_start(lab: Lab, run: Run, is_heard: bool) -> Hold:
    start, lease = run.start, run.lease
    is_idle = is_heard and capacity.is_idle(lab, start.quiet_seconds)
    return Hold(
        owner=run.owner.name,
        name=run.name,
        machine_id=start.machine_id,
        is_reservation=False,
        cpu_millis=lease.cpu_millis,
        memory_bytes=lease.memory_bytes,
        cards=dict.fromkeys(lease.cards, lease.card_millis),
        usage=start.inside.usage if start.inside and is_heard else None,
        idle_seconds=start.quiet_seconds if is_idle else None,
        is_guaranteed=lease.guaranteed_until > lab.now(),
    )


def _of_reservation(lab: Lab, booking: Booking, lease: Lease, drawing: list[Lease]) -> Hold:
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
