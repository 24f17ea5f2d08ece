"""Records what maintenance displaces, and gives that back if the maintenance is cancelled.

It is asked for again, so it never displaces anyone who has booked that time since.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from zoneinfo import ZoneInfo

from pydantic import BaseModel
from sqlmodel import Session, col, func, select

from backend.protocol.times import show_span
from backend.services.accounts import account_status
from backend.services.accounts.notifications import notify, when
from backend.services.core import THE_PORTAL, Lab
from backend.services.core.errors import Conflict, Problem
from backend.services.fleet import allocations, reservation_records
from backend.services.fleet.reservation_records import Booking
from backend.services.scheduler import extension
from backend.services.scheduler.reservations.booking import book
from backend.services.scheduler.reservations.placing import Spans, occurrences_of
from backend.services.workloads.environments import lifecycle
from backend.store.tables import (
    Environment,
    Lease,
    Person,
    Reservation,
    Start,
)
from backend.store.tables.leases import Displaced, DisplacedGuarantee, DisplacedOccurrence


class MaintenanceOutcome(BaseModel, frozen=True):
    owner: str
    name: str
    what: str
    """`environment` or `reservation`."""
    is_restored: bool
    """It has all that it had before the maintenance was planned."""
    effect: str


def record(session: Session, machine_id: str) -> Displaced:
    """All that maintenance on this machine could displace, as it is now."""
    occurrences = []
    for booking, lease in reservation_records.having(session, Lease.machine_id == machine_id):
        environment_id = booking.reservation.environment_id
        environment = session.get_one(Environment, environment_id) if environment_id else None
        occurrences.append(
            DisplacedOccurrence(
                lease_id=lease.id,
                reservation_id=booking.reservation.id,
                machine_id=machine_id,
                cards=tuple(lease.cards),
                span=(lease.starts_at, lease.guaranteed_until),
                deleted_environment=environment.name if environment else None,
            )
        )
    guarantees = [
        DisplacedGuarantee(
            lease_id=allocation.lease.id,
            until=allocation.lease.guaranteed_until,
            own_until=allocation.lease.own_until,
        )
        for allocation in allocations.present(session, Start.machine_id == machine_id)
    ]
    return Displaced(occurrences=tuple(occurrences), guarantees=tuple(guarantees))


def changed_since(session: Session, before: Displaced) -> Displaced:
    """The part of a snapshot that has been shortened, moved or cancelled since."""
    occurrences = []
    for occurrence in before.occurrences:
        lease = session.get_one(Lease, occurrence.lease_id)
        reservation = session.get_one(Reservation, occurrence.reservation_id)
        left = None if lease.released_at else (lease.starts_at, lease.guaranteed_until)
        if (left, lease.machine_id) != (occurrence.span, occurrence.machine_id):
            outcome: dict[str, object] = {"left": left, "was_last": bool(reservation.ended_at)}
            if reservation.environment_id:
                outcome["deleted_environment"] = None
            occurrences.append(occurrence.model_copy(update=outcome))
    guarantees = [
        guarantee
        for guarantee in before.guarantees
        if session.get_one(Lease, guarantee.lease_id).guaranteed_until < guarantee.until
    ]
    return Displaced(occurrences=tuple(occurrences), guarantees=tuple(guarantees))


def restore(
    lab: Lab, session: Session, displaced: Displaced, machine: str
) -> list[MaintenanceOutcome]:
    """Give back what was displaced, and notify each owner. Delete the maintenance first."""
    by_seat = defaultdict(list)
    for occurrence in displaced.occurrences:
        if occurrence.span[1] > lab.now():
            seat = session.get_one(Lease, occurrence.lease_id).seat
            by_seat[occurrence.reservation_id, seat].append(occurrence)
    # Reservations go first, since a guarantee may come from the reservation that it runs in.
    of_seats = {
        outcome: (owner, outcome)
        for (_, seat), occurrences in by_seat.items()
        for owner, outcome in _restore_reservation(lab, session, occurrences, seat, machine)
    }
    outcomes = list(of_seats.values())
    outcomes += [
        _restore_guarantee(lab, session, guarantee)
        for guarantee in displaced.guarantees
        if guarantee.until > lab.now()
    ]
    for owner, outcome in outcomes:
        subject = f'The maintenance on "{machine}" is cancelled'
        text = f'{subject}. It affected your {outcome.what} "{outcome.name}". {outcome.effect}'
        notify(lab, session, owner, "maintenance-cancelled", subject, text)
    return [outcome for _, outcome in outcomes]


def _restore_reservation(
    lab: Lab, session: Session, occurrences: list[DisplacedOccurrence], seat: int, machine: str
) -> Iterator[tuple[Person, MaintenanceOutcome]]:
    reservation = session.get_one(Reservation, reservation_id := occurrences[0].reservation_id)
    owner, zone = session.get_one(Person, reservation.owner_id), ZoneInfo(reservation.time_zone)

    def outcome(is_restored: bool, effect: str) -> tuple[Person, MaintenanceOutcome]:
        names = {"owner": owner.name, "name": reservation.name, "what": "reservation"}
        return owner, MaintenanceOutcome(**names, is_restored=is_restored, effect=effect)

    for occurrence in occurrences:
        if occurrence.left == occurrence.span:
            continue
        span = show_span(*occurrence.span, zone)
        try:
            with session.begin_nested():
                _book_again(lab, session, owner, occurrence, seat)
        except Problem as problem:
            yield outcome(False, f"It cannot get {span} back. {problem.detail}")
        else:
            yield outcome(True, f"It is booked for {span} again.")

    moved = [occurrence for occurrence in occurrences if occurrence.left == occurrence.span]
    if moved and not reservation.ended_at:
        with suppress(Problem), session.begin_nested():
            _move_back(lab, session, _seat(session, reservation_id, seat), moved)
        if _are_back(_seat(session, reservation_id, seat), moved):
            yield outcome(True, f'It is back on "{machine}".')
        else:
            yield outcome(
                False, f'It keeps its time, and stays where it is, away from "{machine}".'
            )


def _book_again(
    lab: Lab, session: Session, owner: Person, occurrence: DisplacedOccurrence, seat: int
) -> None:
    reservation = session.get_one(Reservation, occurrence.reservation_id)
    if not account_status.is_active(lab, owner):
        raise Conflict(f'User "{owner.name}" may no longer use this lab.')
    if reservation.ended_at:
        _reopen(lab, session, reservation, occurrence)
    booking, (start, end) = _seat(session, reservation.id, seat), occurrence.span
    spans = [(lease.starts_at, lease.guaranteed_until) for lease in booking.leases]
    others = [span for span in spans if span != occurrence.left and span[1] > lab.now()]
    zone = ZoneInfo(reservation.time_zone)
    asked = occurrences_of(reservation.starts_at, reservation.ends_at, reservation.weeks, zone)
    is_still_asked = any(span[0] <= start and end <= span[1] for span in asked)
    if not is_still_asked or any(span[0] < end and start < span[1] for span in others):
        raise Conflict("Its start or end has been changed since then.")
    if occurrence.left and occurrence.left[1] > lab.now() and occurrence.left not in spans:
        raise Conflict("That week has been skipped since.")
    if seat >= (reservation.seats or 1):
        raise Conflict("It has fewer seats now.")
    _book(lab, session, booking, sorted([*others, occurrence.span]), [occurrence])


def _seat(session: Session, reservation_id: str, seat: int) -> Booking:
    return reservation_records.with_id(session, reservation_id).of_seat(seat)


def _reopen(
    lab: Lab, session: Session, reservation: Reservation, occurrence: DisplacedOccurrence
) -> None:
    assert reservation.ended_at
    last = (Lease.reservation_id == reservation.id, Lease.released_at == reservation.ended_at)
    last_end = session.exec(select(func.max(col(Lease.guaranteed_until))).where(*last)).one()
    if not occurrence.was_last and last_end > reservation.ended_at:
        raise Conflict("It has been cancelled or released since.")
    if reservation.batch:
        raise Conflict("It was booked with a cluster, which must be booked again as a whole.")
    owner_id = reservation.owner_id
    same_name = (Reservation.owner_id == owner_id, Reservation.name == reservation.name)
    if reservation_records.present(session, *same_name):
        raise Conflict("Another reservation has its name now.")
    reservation.ended_at = None
    # An environment that was made for it, and had never run, was deleted as it ended.
    if name := occurrence.deleted_environment:
        actor = account_status.actor_of(lab, session, owner_id, THE_PORTAL.origin)
        reservation.environment_id = lifecycle.add(lab, session, actor, name, reservation.spec).id
        reservation.made_environment = True


def _move_back(
    lab: Lab, session: Session, booking: Booking, moved: list[DisplacedOccurrence]
) -> None:
    """Raise a Problem if it should stay where it is."""
    if booking.reservation.batch or _are_back(booking, moved):
        raise Conflict("It is not moved back automatically.")
    spans = [(lease.starts_at, lease.guaranteed_until) for lease in booking.leases]
    if not _are_back(_book(lab, session, booking, spans, moved), moved):
        raise Conflict("Its former machine is no longer free.")


def _are_back(booking: Booking, moved: list[DisplacedOccurrence]) -> bool:
    machines = {lease.guaranteed_until: lease.machine_id for lease in booking.leases}
    return all(machines.get(occurrence.span[1]) == occurrence.machine_id for occurrence in moved)


def _book(
    lab: Lab, session: Session, booking: Booking, spans: Spans, back: list[DisplacedOccurrence]
) -> Booking:
    """Those that come `back` prefer their former place, and the rest their present one."""
    places = {
        lease.guaranteed_until: (lease.machine_id, tuple(lease.cards)) for lease in booking.leases
    }
    places |= {moved.span[1]: (moved.machine_id, moved.cards) for moved in back}
    booking.reservation.revision += 1
    return book(lab, session, booking, spans, [places[end] for _, end in spans])


def _restore_guarantee(
    lab: Lab, session: Session, guarantee: DisplacedGuarantee
) -> tuple[Person, MaintenanceOutcome]:
    lease = session.get_one(Lease, guarantee.lease_id)
    owner = session.get_one(Person, lease.person_id)
    names_query = select(Environment.name).join(Start, col(Start.environment_id) == Environment.id)
    name = session.exec(names_query.where(Start.lease_id == lease.id)).one()
    is_restored, effect = (
        False,
        "It has stopped since then, and is not started again automatically.",
    )
    for allocation in allocations.present(session, Lease.id == lease.id, *allocations.AT_WORK):
        extension.undo_shortening(lab, session, allocation, guarantee.until, guarantee.own_until)
        is_restored = lease.guaranteed_until >= guarantee.until
        until = when(lab, owner, max(lab.now(), lease.guaranteed_until))
        effect = f"It is guaranteed until {until} again."
        if not is_restored:
            effect = f"It can be guaranteed only until {until}, since {lease.note}."
    names = {"owner": owner.name, "name": name, "what": "environment"}
    return owner, MaintenanceOutcome(**names, is_restored=is_restored, effect=effect)
