"""Places environments inside reservations. To the allocator, a reservation is a small machine."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import zip_longest
from typing import Any

from sqlalchemy import bindparam
from sqlmodel import Session, col, select

from backend.allocator import guarantees, model
from backend.allocator.fleet import Fleet
from backend.allocator.place import place as place_on
from backend.allocator.preemption import can_begin
from backend.protocol.spec import WHOLE_GPU
from backend.services.accounts import account_status
from backend.services.accounts.person_records import group_names_of
from backend.services.core import Lab
from backend.services.fleet import capacity
from backend.services.fleet.allocations import Allocation
from backend.services.fleet.reservation_records import open_to, seat_users
from backend.services.fleet.usage import accumulator
from backend.services.scheduler.placement_requests import PlacementRequest
from backend.store.columns import new_id
from backend.store.tables import Environment, Lease, Person, Reservation

_OPEN_TO = (
    select(Lease, Reservation)
    .join(Reservation, col(Reservation.id) == Lease.reservation_id)
    .where(open_to(bindparam("person")), col(Lease.released_at).is_(None))
    .where(col(Lease.guaranteed_until) > bindparam("now"))
    .order_by(col(Lease.guaranteed_until), col(Lease.seat), Lease.id)
)


def place(
    lab: Lab,
    session: Session,
    machines: Sequence[model.Machine],
    request: PlacementRequest,
    only: Sequence[Lease] = (),
    in_reservation: str | None = None,
) -> list[model.Placement | None]:
    """Place each request of a gang in a reservation that has begun or is about to, if it fits.

    `only` names one occurrence for each request. `in_reservation` is a reservation's id.
    """
    gang, owner = request.gang, request.owner
    found: list[model.Placement | None] = [None] * len(gang.requests)
    if not only and not has_any(lab, session, machines, owner):
        return found
    by_id, layout = {machine.id: machine for machine in machines}, None if only else gang.layout
    kinds = [layout.kind_of(by_id[key]) for key in layout.beside] if layout else []
    for number, (asked, environment) in enumerate(zip_longest(gang.requests, request.environments)):
        suited = [
            m for m in by_id.values() if not (layout and kinds) or layout.kind_of(m) == kinds[0]
        ]
        which = [Lease.id == only[number].id if only else is_open(lab)]
        which += [Lease.reservation_id == in_reservation] if in_reservation else []
        occurrences = _open_to(lab, session, owner, environment, *which)
        if placed := next(_places(lab, suited, asked, occurrences), None):
            found[number], machine = placed, placed.machine
            lease = replace(placed.lease, id=new_id(), in_use=not placed.must_wait)
            machine = replace(machine, leases=(*machine.leases, lease))
            by_id[machine.id] = machine.with_disk_taken(placed.disk_bytes)
            kinds += [layout.kind_of(machine)] if layout else []
    return found


def has_any(lab: Lab, session: Session, machines: Sequence[model.Machine], person: Person) -> bool:
    """Whether a reservation that the person may use has begun, or is about to."""
    soon, groups = lab.now() + lab.settings.leases.handover, group_names_of(session, person)
    return any(
        lease.starts_at <= soon and (lease.holder == person.id or lease.group in groups)
        for machine in machines
        for lease in machine.bookings
    )


def is_open(lab: Lab) -> Any:
    """An occurrence opens a little early, so that its environment runs when it begins."""
    return Lease.starts_at <= lab.now() + lab.settings.leases.handover


def next_chance(
    lab: Lab, session: Session, machines: Sequence[model.Machine], request: PlacementRequest
) -> datetime | None:
    """When the first future occurrence begins in which a single request fits."""
    environment, is_later = next(iter(request.environments), None), Lease.starts_at > lab.now()
    occurrences = _open_to(lab, session, request.owner, environment, is_later)
    found = _places(lab, machines, request.gang.first, occurrences)
    return min((placed.lease.starts_at for placed in found), default=None)


def occurrence_for(
    lab: Lab, session: Session, machine: model.Machine, allocation: Allocation, at: datetime
) -> Lease | None:
    """Find an occurrence that the owner may use at that time, and in which the environment fits."""
    there = (Lease.machine_id == machine.id, Lease.starts_at <= at, Lease.guaranteed_until > at)
    found = _open_to(lab, session, allocation.owner, allocation.environment, *there)
    return next(
        (booked for booked, _ in found if can_hold(lab, machine, booked, allocation.lease)), None
    )


def can_switch_to(lease: model.Lease, booked: Lease, now: datetime) -> bool:
    """A lease cannot switch while it depends on another reservation, or skip an earlier one."""
    if lease.covered is None or lease.draws_on == booked.id:
        return True
    return max(now, lease.guaranteed_until, booked.starts_at) < lease.covered[0]


def cover(lease: Lease, booked: Lease) -> None:
    """Guarantee a lease until the reservation ends, and remember its own guarantee."""
    own = lease.own_until or lease.guaranteed_until
    lease.guaranteed_until, lease.note = max(own, booked.guaranteed_until), ""
    lease.own_until = own if own < booked.guaranteed_until else None


def can_hold(lab: Lab, machine: model.Machine, booked: Lease, lease: Lease) -> bool:
    held, end = capacity.lease_on(machine, lease.id), booked.guaranteed_until
    inside = replace(held, starts_at=booked.starts_at, guaranteed_until=end)
    return guarantees.still_fits(as_a_machine(machine, booked), inside, lab.now())


def can_move_into(lab: Lab, machine: model.Machine, booked: Lease, lease: Lease) -> bool:
    can_switch = can_switch_to(capacity.lease_on(machine, lease.id), booked, lab.now())
    return can_switch and machine.id == booked.machine_id and can_hold(lab, machine, booked, lease)


def move_into(lab: Lab, session: Session, allocation: Allocation, booked: Lease) -> None:
    """Let a running environment count against this occurrence from now on."""
    accumulator.catch_up(lab, session, booked.machine_id)
    allocation.lease.draws_on = booked.id
    allocation.announce(session)


def move_into_and_cover(lab: Lab, session: Session, allocation: Allocation, booked: Lease) -> None:
    """If the occurrence has begun, the environment is also guaranteed until it ends."""
    move_into(lab, session, allocation, booked)
    if booked.starts_at <= lab.now():
        cover(allocation.lease, booked)


def take_seat(lab: Lab, session: Session, allocation: Allocation, reservation_id: str) -> None:
    """Move a running environment into a free seat on its machine, if it fits there."""
    machine = capacity.machine(lab, session, allocation.lease.machine_id)
    which = Lease.reservation_id == reservation_id, is_open(lab)
    for seat, _ in _open_to(lab, session, allocation.owner, allocation.environment, *which):
        if can_move_into(lab, machine, seat, allocation.lease):
            seat.used_at = seat.used_at or lab.now()
            move_into_and_cover(lab, session, allocation, seat)
            return


def _places(
    lab: Lab,
    machines: Sequence[model.Machine],
    asked: model.Request,
    occurrences: list[tuple[Lease, str]],
) -> Iterator[model.Placement]:
    now, by_id = lab.now(), {machine.id: machine for machine in machines}
    # Of seats that end together, those on the machine that has the disk come first.
    ranks = {(x.reservation_id, x.guaranteed_until): n for n, (x, _) in enumerate(occurrences)}

    def rank(occurrence: tuple[Lease, str]) -> tuple[int, bool]:
        seat = occurrence[0]
        return ranks[seat.reservation_id, seat.guaranteed_until], seat.machine_id != asked.disk_on

    for booked, name in sorted(occurrences, key=rank):
        if not (machine := by_id.get(booked.machine_id)):
            continue
        span = booked.starts_at, booked.guaranteed_until
        request = replace(asked, starts_at=max(now, span[0]), ends_at=span[1], is_booked=True)
        if found := place_on(Fleet([as_a_machine(machine, booked)], now), request):
            lease = replace(found.lease, draws_on=booked.id, covered=span)
            reason = f'The reservation "{name}" is on "{machine.name}".'
            is_empty = can_begin(machine, lease, now, lab.settings.leases.time_to_clear)
            yield model.Placement(machine, reason, lease, not is_empty, found.disk_bytes)


def _open_to(
    lab: Lab, session: Session, person: Person, environment: Environment | None, *conditions: Any
) -> list[tuple[Lease, str]]:
    """The occurrences that a person may use, with names: the environment's first, groups' last."""
    if not account_status.is_active(lab, person):
        return []
    given = {"person": person.id, "now": lab.now()}
    own = environment.id if environment else ""
    own_class = environment.made_for_seat_in if environment else None
    rows = [
        (booked, reservation)
        for booked, reservation in session.exec(_OPEN_TO.where(*conditions), params=given)
        # A student's other work must not take the seat that they need for the class.
        if not _is_a_class(reservation) or reservation.id == own_class
    ]
    closed = _closed_seats(session, person, [seat for seat, of in rows if _is_a_class(of)])
    return [
        (booked, reservation.name)
        for booked, reservation in sorted(
            rows, key=lambda row: (row[1].environment_id != own, bool(row[1].group))
        )
        # Nothing else may use a reservation that is yet to start its own environment.
        if reservation.environment_id in (None, own) or booked.has_started_environment
        if booked.id not in closed
    ]


def _is_a_class(reservation: Reservation) -> bool:
    """Each member gets one seat. Without a group, the owner can use all seats for anything."""
    return bool(reservation.seats and reservation.group)


def _closed_seats(session: Session, person: Person, seats: Sequence[Lease]) -> set[str]:
    """Return the seats that someone else uses, and the others beside one that the person uses."""
    if not seats:
        return set()
    ids = {seat.reservation_id for seat in seats}
    users = seat_users(session, ids)
    own = [seat for seat, user_id in users if user_id == person.id]
    beside_own = {
        seat.id
        for seat in seats
        for used in own
        if seat.reservation_id == used.reservation_id and seat.id != used.id
        if seat.starts_at < used.guaranteed_until and used.starts_at < seat.guaranteed_until
    }
    return beside_own | {seat.id for seat, user_id in users if user_id != person.id}


def as_a_machine(machine: model.Machine, booked: Lease) -> model.Machine:
    span, gpus = (booked.starts_at, booked.guaranteed_until), tuple(booked.cards)
    inside = [
        replace(lease, starts_at=span[0], guaranteed_until=span[1], in_use=False, covered=None)
        for lease in machine.leases
        if lease.draws_on == booked.id
    ]
    others_share = model.Lease(0, 0, *span, False, gpus, WHOLE_GPU - booked.card_millis)
    own_gpus = tuple(gpu for gpu in machine.offered.cards if gpu.uuid in gpus)
    return replace(
        machine.with_disk_back(booked.disk_bytes),
        offered=model.Resources(booked.cpu_millis, booked.memory_bytes, 0, own_gpus),
        leases=(*inside, others_share),
        taken_from_outside=model.Resources(0, 0, 0),
        shares_cards=machine.shares_cards or booked.card_millis < WHOLE_GPU,
    )
