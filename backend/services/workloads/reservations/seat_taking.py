"""Starts a person's own environment in a seat of a reservation. The first time, it is created."""

import itertools
from dataclasses import replace

from sqlmodel import Session, col, select

from backend.protocol.names import LONGEST_LABEL
from backend.protocol.quantities import quoted
from backend.protocol.spec import Spec
from backend.protocol.times import show_time
from backend.services.accounts.transactions import write_transaction
from backend.services.core import Actor, Conflict, Forbidden, Lab
from backend.services.fleet import allocations, capacity, reservation_records
from backend.services.fleet.reservation_records import Booking, span_of
from backend.services.scheduler import preemption, reservation_use, stops
from backend.services.scheduler.apply import apply
from backend.services.scheduler.placement_requests import request_for
from backend.services.scheduler.planning import Plan
from backend.services.workloads.environments import cloning, lifecycle, records
from backend.services.workloads.environments.view import EnvironmentView, view_of
from backend.services.workloads.reservations import starting_points
from backend.store.tables import Environment, Lease


def take(lab: Lab, actor: Actor, name: str, owner: str | None = None) -> EnvironmentView:
    """Its guarantee ends with the occurrence. If it still runs, it is not restarted."""
    with write_transaction(lab, actor) as session:
        booking = reservation_records.find_usable(lab, session, actor, name, owner)
        if not booking.reservation.seats:
            detail = f'The reservation "{booking.name}" has no seats.'
            raise Conflict(f"{detail} To use it, create or start an environment.", "no_seats")
        if not booking.is_used_by(actor):
            raise Forbidden(
                f'Only "{booking.owner.name}" and the group\'s members can take a seat.'
            )
        environment = _own(session, actor, booking)
        record = environment and records.find(lab, session, actor, environment.name)
        seats = _open_seats(lab, actor, booking)
        if record and record.allocation and not record.allocation.is_stopping:
            if record.running and record.reservation != booking.name:
                reservation_use.take_seat(lab, session, record.running, booking.reservation.id)
                preemption.on(lab, session, record.running.lease.machine_id)
            return view_of(lab, actor, records.reload(lab, session, actor, record.environment))
        if record:
            _prepare_restart(lab, session, record.must_allow("start"), booking.reservation.spec)
        action = "start" if environment else "create"
        environment = environment or _create(lab, session, actor, booking)
        request = replace(request_for(lab, session, [environment], None), may_renew=False)
        machines, reservation_id = capacity.machines(lab, session), booking.reservation.id
        [placed] = reservation_use.place(lab, session, machines, request, (), reservation_id)
        if not placed:
            raise _refusal(lab, session, actor, booking, seats)
        apply(lab, session, Plan(request, [placed]))
        record = records.reload(lab, session, actor, environment)
        record.log_change(lab, session, actor, action, f'In a seat of "{booking.full_name}".')
        return view_of(lab, actor, record)


def _own(session: Session, actor: Actor, booking: Booking) -> Environment | None:
    query = select(Environment).where(
        Environment.owner_id == actor.id,
        Environment.made_for_seat_in == booking.reservation.id,
        col(Environment.delete_asked_at).is_(None),
    )
    return session.exec(query.order_by(col(Environment.created_at).desc())).first()


def _open_seats(lab: Lab, actor: Actor, booking: Booking) -> list[Lease]:
    coming = [seats for seats in booking.occurrences if span_of(seats)[1] > lab.now()]
    if not coming:
        raise Conflict(f'Reservation "{booking.name}" is over.', "over")
    if (opens_at := coming[0][0].starts_at - lab.settings.leases.handover) > lab.now():
        detail = (
            f'You can take your seat in "{booking.name}" from {show_time(opens_at, actor.zone)}.'
        )
        raise Conflict(detail, "not_open_yet")
    return coming[0]


def _prepare_restart(lab: Lab, session: Session, record: records.Record, seat: Spec) -> None:
    """The seats may have another size than last week."""
    environment = record.environment
    lifecycle.must_be_startable(lab, session, record)
    stops.leave_queue(session, environment)
    environment.spec = environment.spec.with_size_of(seat)


def _create(lab: Lab, session: Session, actor: Actor, booking: Booking) -> Environment:
    reservation = booking.reservation
    numbered = (f"{booking.name[: LONGEST_LABEL - 5]}-{number}" for number in itertools.count(2))
    names = itertools.chain([booking.name], numbered)
    name = next(name for name in names if not records.is_name_taken(session, actor.id, name))
    environment = lifecycle.add(lab, session, actor, name, reservation.spec)
    environment.made_for_seat_in = reservation.id
    if reservation.starting_point:
        source = starting_points.source_for(lab, session, actor, reservation)
        cloning.start_from(environment, source)
    return environment


def _refusal(
    lab: Lab, session: Session, actor: Actor, booking: Booking, seats: list[Lease]
) -> Conflict:
    users = reservation_records.seat_users(session, [booking.reservation.id])
    is_in_own_seat = col(Lease.draws_on).in_([x.id for x, user_id in users if user_id == actor.id])
    own = allocations.present(session, is_in_own_seat)
    if own and booking.reservation.group:
        names = ", ".join(quoted(allocation.name) for allocation in own)
        detail = f"Your seat is used by {names}. Stop that first, and then take your seat."
        return Conflict(detail, "seat_in_use")
    step = f'Ask "{booking.owner.name}" to add a seat, or create an environment outside the class.'
    if all(any(seat is taken for taken, _ in users) for seat in seats):
        return Conflict(f'All seats of "{booking.name}" are taken. {step}', "no_free_seat")
    return Conflict(
        f'No free seat of "{booking.name}" can run your environment now. Its machine may be '
        f"offline, or may not reach your disk or your home folder. {step}",
        "no_room",
    )
