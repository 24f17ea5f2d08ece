"""A reservation as people see it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal
from zoneinfo import ZoneInfo

from pydantic import BaseModel
from sqlmodel import Session, col, select

from backend.protocol.quantities import show_duration
from backend.protocol.times import show_span
from backend.services.catalog import specs
from backend.services.core import Actor, Lab
from backend.services.core.paging import WHOLE, Page, PageRequest
from backend.services.fleet import reservation_records
from backend.services.fleet.reservation_records import Booking, seat_users, span_of
from backend.services.workloads.environments.records import find as find_environment
from backend.services.workloads.reservations import starting_points
from backend.store.tables import Environment, Lease, Machine, Reservation

State = Literal["booked", "open", "used", "endangered"]


class TimeView(BaseModel):
    id: str
    start: datetime
    end: datetime
    when: str
    """In the reservation's time zone for its owner, and in their own for anyone else."""
    machine: str
    """With seats, the names of all their machines, separated by commas."""
    cards: list[str]
    state: State
    detail: str
    seats: int | None
    """How many seats are booked for this occurrence. None if the reservation has no seats."""
    seats_taken: int | None


class ReservationView(TimeView, specs.SpecView):
    """A reservation, with the details of its next occurrence."""

    name: str
    owner: str
    group: str | None
    """The group whose members can use it."""
    environment: str | None
    """The environment that is started when it begins."""
    starting_point: str | None
    """The snapshot of which each seat gets a copy, as OWNER/ENV@SNAPSHOT."""
    time_zone: str
    times: list[TimeView]
    """The remaining occurrences."""
    revision: int
    """A number that increases with each change."""
    may_change: bool
    """Whether the caller can change or cancel it."""
    may_use: bool
    """The caller owns the reservation, or is in its group."""
    opens_at: datetime
    """From when environments can start in its next occurrence."""


def show(lab: Lab, actor: Actor, name: str, owner: str | None = None) -> ReservationView:
    with lab.database.read() as session:
        booking = reservation_records.find(lab, session, actor, name, owner)
        return views(lab, session, actor, [booking])[0]


def spec_fields(lab: Lab, actor: Actor, name: str, owner: str | None = None) -> dict[str, str]:
    """Return the fields of a request for an environment that fills the reservation."""
    with lab.database.read() as session:
        spec = reservation_records.find(lab, session, actor, name, owner).reservation.spec
    fields = specs.typed(spec) | ({} if spec.disk_is_exact else {"disk": ""})
    return {field: text for field, text in fields.items() if text}


def listing(
    lab: Lab, actor: Actor, everyone: bool = False, request: PageRequest = WHOLE
) -> Page[ReservationView]:
    """List the reservations that the actor may use, or with `everyone`, may see."""
    conditions = [] if everyone else [reservation_records.open_to(actor.id)]
    return _page(lab, actor, request, *conditions)


def of_others(lab: Lab, actor: Actor, request: PageRequest) -> Page[ReservationView]:
    """List the reservations that the actor may see but not use."""
    return _page(lab, actor, request, reservation_records.open_to(actor.id).is_not(True))


def _page(lab: Lab, actor: Actor, request: PageRequest, *conditions: Any) -> Page[ReservationView]:
    with lab.database.read() as session:
        page = reservation_records.visible_page(session, actor, request, *conditions)
        return page.with_items(views(lab, session, actor, page.items))


def starting(lab: Lab, actor: Actor, name: str, owner: str | None) -> list[ReservationView]:
    """List the reservations that will start this environment, except its cluster's own."""
    with lab.database.read() as session:
        environment = find_environment(lab, session, actor, name, owner).environment
        naming = (Reservation.environment_id == environment.id, col(Reservation.batch).is_(None))
        return views(lab, session, actor, reservation_records.visible(session, actor, *naming))


def on_machine(lab: Lab, actor: Actor, name: str) -> Page[ReservationView]:
    is_there = col(Lease.machine_id).in_(select(Machine.id).where(Machine.name == name))
    return _page(lab, actor, WHOLE, reservation_records.with_a_lease(is_there))


def views(
    lab: Lab, session: Session, actor: Actor, bookings: Sequence[Booking]
) -> list[ReservationView]:
    machine_ids = {lease.machine_id for booking in bookings for lease in booking.leases}
    used = col(Machine.id).in_(machine_ids)
    machines = dict(session.exec(select(Machine.id, Machine.name).where(used)).all())
    named = col(Environment.id).in_([booking.reservation.environment_id for booking in bookings])
    environments = dict(session.exec(select(Environment.id, Environment.name).where(named)).all())
    with_seats = [booking.reservation for booking in bookings if booking.reservation.seats]
    users = seat_users(session, [row.id for row in with_seats]) if with_seats else []
    taken = {seat.id for seat, _ in users}
    sources = starting_points.labels(session, [row.starting_point for row in with_seats])
    result = []
    for booking in bookings:
        reservation, zone = booking.reservation, zone_for(actor, booking)
        occurrences = [
            _view_of(lab, seats, machines, zone, taken if reservation.seats else None)
            for seats in booking.occurrences
        ]
        worst = min(occurrences, key=lambda occurrence: occurrence.state != "endangered")
        result.append(
            ReservationView(
                **dict(occurrences[0]) | {"state": worst.state, "detail": worst.detail},
                **dict(specs.view_of(reservation.spec)),
                **reservation.model_dump(include={"name", "group", "time_zone", "revision"}),
                owner=booking.owner.name,
                environment=environments.get(reservation.environment_id or ""),
                starting_point=sources.get(reservation.starting_point),
                times=occurrences,
                may_use=booking.is_used_by(actor),
                opens_at=occurrences[0].start - lab.settings.leases.handover,
                may_change=booking.is_changed_by(actor),
            )
        )
    return result


def zone_for(actor: Actor, booking: Booking) -> ZoneInfo:
    return ZoneInfo(booking.reservation.time_zone) if actor.id == booking.owner.id else actor.zone


def _view_of(
    lab: Lab,
    seats: Sequence[Lease],
    machines: dict[str, str],
    zone: ZoneInfo,
    taken: set[str] | None,
) -> TimeView:
    start, end = span_of(seats)
    when, is_used = show_span(start, end, zone), any(seat.used_at for seat in seats)
    state: State = "used" if is_used else "open" if start <= lab.now() else "booked"
    grace = show_duration(lab.settings.leases.unused_grace)
    detail = f"It is released if nobody uses it in its first {grace}." if state == "open" else ""
    if notes := [seat.note for seat in seats if seat.note]:
        what = "The reservation is" if taken is None else f"Of {len(seats)} seats, {len(notes)} are"
        state, detail = "endangered", f"{what} at risk for {when}: {notes[0]}."
    return TimeView(
        id=seats[0].id,
        start=start,
        end=end,
        when=when,
        machine=", ".join(sorted({machines[seat.machine_id] for seat in seats})),
        cards=list(dict.fromkeys(gpu for seat in seats for gpu in seat.cards)),
        state=state,
        detail=detail,
        seats=None if taken is None else len(seats),
        seats_taken=None if taken is None else sum(seat.id in taken for seat in seats),
    )
