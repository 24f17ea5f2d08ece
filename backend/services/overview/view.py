"""Leased beside really used, by machine, card and person, and what needs a look."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, get_args

from pydantic import BaseModel
from sqlmodel import col

from backend.protocol.cards import Card
from backend.protocol.quantities import show_room
from backend.protocol.spec import WHOLE_CARD
from backend.protocol.times import show_time
from backend.services.actors import Actor
from backend.services.lab import Lab
from backend.services.machines import records
from backend.services.machines import view as machines
from backend.services.machines.states import Standing
from backend.services.machines.troubles import Topic, Trouble, Troubles
from backend.services.machines.view import MachineView
from backend.services.overview import holds
from backend.services.overview.holds import Amounts, Hold
from backend.services.reservations import records as reservations
from backend.store.tables import Machine, Start


class CardUse(Card):
    leased: float
    """The share of it."""
    holders: list[str]
    """Each with its owner's name before its own."""
    is_held_back: bool


class Use(BaseModel):
    environments: int
    leased: Amounts
    """Borrowed room too, and open reservations."""
    used: Amounts
    """By environments on machines that are reporting."""


class MachineUse(Use):
    name: str
    state: Standing
    offered: Amounts
    lent: Amounts
    cards: list[CardUse]


class PersonUse(Use):
    name: str


class Idle(BaseModel):
    owner: str
    name: str
    what: Literal["environment", "reservation"]
    machine: str
    leased: Amounts
    size: str
    seconds: int
    is_guaranteed: bool


class Overview(Use):
    offered: Amounts
    lent: Amounts
    """Idle room, which is no part of `leased` or `used`."""
    machines: list[MachineUse]
    people: list[PersonUse]
    """Those who hold the most first."""
    idle: list[Idle]
    troubles: list[Trouble]


def show(lab: Lab, actor: Actor, only: str | None = None) -> Overview:
    """Of the lab, or as if it had `only` the machine with this name."""
    actor.must_be_admin("see the overview")
    with lab.database.read() as session:
        rows = records.present(session, *([Machine.name == only] if only else []))
        bookings = reservations.present(session)
        views = machines.views_of(lab, session, actor, rows)
        shown = {row.id: view for row, view in zip(rows, views, strict=True)}
        heard = {key for key, view in shown.items() if view.state != "offline"}
        there = [col(Start.machine_id).in_(shown)] if only else []
        held, lent = holds.present(lab, session, bookings, heard, *there)
        held, finder = [one for one in held if one.machine_id in shown], Troubles(lab, session)
        troubles = [*_of_states(actor, views)]
        troubles += [one for row in rows if row.id in heard for one in finder.on(row)]
    troubles += [
        Trouble(
            machine=shown[lease.machine_id].name,
            topic="reservation",
            text=f"{booking.full_name} cannot be kept: {lease.note}.",
        )
        for booking in bookings
        for lease in [one for one in booking.leases if one.note][:1]
        if lease.machine_id in shown
    ]
    cards = {card.uuid: card for view in views for card in view.cards}
    on_machine, of_person = defaultdict(list), defaultdict(list)
    lent_on = defaultdict(list)
    for hold in lent:
        lent_on[hold.machine_id].append(hold)
    for hold in held:
        on_machine[hold.machine_id].append(hold)
        of_person[hold.owner].append(hold)
    people = [PersonUse(name=name, **dict(_use(its, cards))) for name, its in of_person.items()]
    idle = [_idle(one, shown[one.machine_id]) for one in held if one.idle_seconds is not None]
    return Overview(
        **dict(_use(held, cards)),
        offered=_offered(*views),
        lent=holds.leased(lent),
        machines=[
            _machine(view, on_machine[key], lent_on[key], cards) for key, view in shown.items()
        ],
        people=sorted(people, key=_largest_first),
        idle=sorted(idle, key=_largest_first),
        troubles=sorted(troubles, key=lambda one: get_args(Topic).index(one.topic)),
    )


def _use(held: list[Hold], cards: dict[str, Card]) -> Use:
    count = sum(not one.is_reservation for one in held)
    return Use(environments=count, leased=holds.leased(held), used=holds.used(held, cards))


def _offered(*views: MachineView) -> Amounts:
    return Amounts(**{key: sum(getattr(one, key) for one in views) for key in Amounts.model_fields})


def _machine(
    view: MachineView, held: list[Hold], lent: list[Hold], cards: dict[str, Card]
) -> MachineUse:
    unknown = {"use_percent": None, "used_memory_bytes": None} if view.state == "offline" else {}
    return MachineUse(
        **dict(_use(held, cards)),
        name=view.name,
        state=view.standing,
        offered=_offered(view),
        lent=holds.leased(lent),
        cards=[
            CardUse(
                **dict(card) | unknown,
                leased=sum(one.cards.get(card.uuid, 0) for one in held) / WHOLE_CARD,
                holders=[f"{one.owner}/{one.name}" for one in held if card.uuid in one.cards],
                is_held_back=card.uuid in view.held_cards,
            )
            for card in view.cards
            if not card.is_split
        ],
    )


def _idle(hold: Hold, machine: MachineView) -> Idle:
    return Idle(
        owner=hold.owner,
        name=hold.name,
        what="reservation" if hold.is_reservation else "environment",
        machine=machine.name,
        leased=holds.leased([hold]),
        size=show_room(hold.cpu_millis, hold.memory_bytes, sum(hold.cards.values())),
        seconds=hold.idle_seconds or 0,
        is_guaranteed=hold.is_guaranteed,
    )


def _of_states(actor: Actor, views: list[MachineView]) -> Iterator[Trouble]:
    for one in views:
        if one.state == "offline":
            since = (
                one.seen_at and f"It has not reported since {show_time(one.seen_at, actor.zone)}."
            )
            text = since or "Its agent has not reported yet."
            yield Trouble(machine=one.name, topic="machine", text=text)
        elif one.state == "broken":
            yield Trouble(machine=one.name, topic="machine", text=one.detail)


def _largest_first(one: PersonUse | Idle) -> tuple[float, float, str]:
    return -one.leased.gpus, -one.leased.cpus, one.name
