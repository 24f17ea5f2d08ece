"""Writes all of a reservation's leases or none, in place of any that it had."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

from sqlmodel import Session, col, func, select

from backend.allocator import gangs, model
from backend.protocol.spec import Spec
from backend.services.catalog.quota_rules import Quotas
from backend.services.core import Conflict, Lab, topics
from backend.services.fleet import allocations, capacity, reservation_records
from backend.services.fleet.allocations import Allocation
from backend.services.fleet.reservation_records import Booking
from backend.services.scheduler import (
    planning,
    preemption,
    rejections,
    reservation_use,
    unmet_demand,
)
from backend.services.scheduler.apply import tied_to
from backend.services.scheduler.placement_requests import request_for
from backend.services.scheduler.reservations import placing, release
from backend.store.columns import new_id
from backend.store.tables import Environment, Lease, Person, Reservation

MOST_OCCURRENCES_OF_ONE_PERSON = 500
MOST_SEATS_OF_ONE_PERSON = 3000


def book(
    lab: Lab,
    session: Session,
    booking: Booking,
    spans: placing.Spans,
    preferred: Sequence[tuple[str, tuple[str, ...]]] = (),
) -> Booking:
    """Book a reservation without seats, or the one seat that `Booking.of_seat` has selected.

    `preferred` has a machine and its GPUs for each span. Without it, the first does not move.
    """
    reservation, now, old = booking.reservation, lab.now(), booking.leases
    under_way = next(
        (lease for lease in old if lease.starts_at <= now < lease.guaranteed_until), None
    )
    kept = under_way if spans[0][0] <= now else None
    for booked in old:
        if booked is not kept:
            release.end_occurrence(lab, session, booked, "its reservation was changed")
    inside = allocations.present(session, Lease.draws_on == kept.id) if kept else []
    requests = _requests(lab, session, booking, spans, preferred, kept if inside else None)
    left_out = {lease.id for lease in old}
    machines = capacity.without(capacity.machines(lab, session, "head"), left_out)
    if kept and _is_within(reservation.spec, kept):
        # A borrower that is still leaving is only in the way of this same reservation.
        there = (lease for m in machines if m.id == kept.machine_id for lease in m.leases)
        leaving = {lease.id for lease in there if lease.stop_at and lease.guaranteed_until <= now}
        machines = capacity.without(machines, leaving)
    using_it = inside or _running(lab, session, booking)
    found = _around(lab, session, booking, requests, machines, using_it)
    if found or inside:
        # Their guarantees are not counted twice. That is checked again once they use this lease.
        left_out |= {allocation.lease.id for allocation in using_it}
    if inside:
        machines = _covering(machines, requests[0], inside)
    fleet, quotas = capacity.fleet(lab, session, "head", machines), Quotas(lab, session, left_out)
    over_quota = quotas.against_booking(booking.owner, reservation.spec, spans)
    placements = None if over_quota else found or placing.placed(fleet, reservation, requests)
    if not placements:
        raise placing.refusal(fleet, reservation, requests, quotas.of(booking.owner), over_quota)

    if kept:
        placing.put(lab, session, kept, placements[0])
    new = placements[1:] if kept else placements
    leases = [placing.new_occurrence(lab, session, reservation, x, booking.seat) for x in new]
    leases = [kept, *leases] if kept else leases
    is_disk_to_come = not (requests[0].has_disk_on(leases[0].machine_id) or leases[0].used_at)
    leases[0].disk_bytes = reservation.spec.disk_bytes if is_disk_to_come else 0
    if found or inside:
        _keep_inside(lab, session, leases[0], using_it)
        _must_be_within_quota(lab, session, booking, spans[1:], leases[1:])
    must_not_be_too_many(session, booking.owner)
    for machine_id in {lease.machine_id for lease in (*old, *leases)}:
        preemption.on(lab, session, machine_id)
    booking = reservation_records.with_id(session, reservation.id).of_seat(booking.seat)
    booking.announce(session)
    return booking


def book_cluster(
    lab: Lab,
    session: Session,
    members: Sequence[Environment],
    span: tuple[datetime, datetime],
    zone: ZoneInfo,
    are_new: bool,
) -> None:
    """Book one reservation for each member. New members go with them, if they never run."""
    request = request_for(lab, session, members, span[1] - span[0], as_cluster=True)
    request, owner = replace(request, gang=request.gang.during(*span)), request.owner
    _must_have_free_names(session, owner, members)
    state, gang, batch = planning.state(lab, session, "head"), request.gang, new_id()
    excess = state.quotas.against_booking(owner, gang.total, [span])
    if not (placements := None if excess else gangs.place(state.fleet, gang)):
        advice = rejections.for_cluster(state.fleet, gang, state.quotas.of(owner), zone, excess)
        problem = advice.as_problem(code="over_quota" if excess else "no_room")
        raise unmet_demand.marked(problem, state, request)
    assert request.cluster
    for member, asked, placed in zip(members, gang.requests, placements, strict=True):
        member.spec = tied_to(request.cluster, member.spec, placed.machine)
        # It may have to move, and its machine must then still be like the others'.
        architecture = {"architecture": placed.machine.architecture or None}
        hardware = member.spec.hardware.model_copy(update=architecture)
        reservation = Reservation(
            owner_id=owner.id,
            name=member.name,
            spec=member.spec.model_copy(update={"hardware": hardware}),
            starts_at=span[0],
            ends_at=span[1],
            weeks=1,
            time_zone=zone.key,
            environment_id=member.id,
            made_environment=are_new,
            batch=batch,
            created_at=lab.now(),
        )
        session.add(reservation)
        booked = placing.new_occurrence(lab, session, reservation, placed)
        booked.disk_bytes = 0 if asked.has_disk_on(booked.machine_id) else member.spec.disk_bytes
        Booking(reservation, owner, [booked]).announce(session)
    must_not_be_too_many(session, owner)
    for machine_id in {placed.machine.id for placed in placements}:
        preemption.on(lab, session, machine_id)


def of_cluster(session: Session, members: Sequence[Environment]) -> list[Booking]:
    of_members = col(Reservation.environment_id).in_([member.id for member in members])
    return reservation_records.present(session, of_members, col(Reservation.batch).is_not(None))


def hold_disk_space(session: Session, booked: Lease, size: int) -> None:
    """Set the space that an occurrence holds for a disk that is yet to be made or copied."""
    if booked.disk_bytes != size:
        booked.disk_bytes = size
        topics.announce(session, topics.machine(booked.machine_id))


def _must_have_free_names(session: Session, owner: Person, members: Sequence[Environment]) -> None:
    same = col(Reservation.name).in_([member.name for member in members])
    for other in reservation_records.present(session, Reservation.owner_id == owner.id, same):
        raise Conflict(
            f'Each cluster member needs a reservation with its own name, and "{other.name}" '
            "already exists. Rename the cluster, or cancel it: labyard reservations cancel "
            f"{other.name}",
            "name_taken",
            field="name",
        )


def _requests(
    lab: Lab,
    session: Session,
    booking: Booking,
    spans: placing.Spans,
    preferred: Sequence[tuple[str, tuple[str, ...]]],
    in_use: Lease | None,
) -> list[model.Request]:
    requests = placing.requests_for(lab, session, booking.reservation, spans)
    if not requests[0].disk_on and (
        tied := placing.machine_of_others(session, booking.reservation)
    ):
        requests = [replace(request, disk_on=tied) for request in requests]
    present = [(old.machine_id, tuple(old.cards)) for old in booking.leases[:1]]
    for index, (machine_id, gpus) in enumerate(preferred or present):
        requests[index] = replace(requests[index], prefers=machine_id, prefers_gpus=gpus)
    if in_use:
        requests[0] = replace(requests[0].staying(), disk_on=in_use.machine_id)
    return requests


def _is_within(part: Spec | Lease, whole: Spec | Lease) -> bool:
    def amounts(held: Spec | Lease) -> tuple[int, ...]:
        if isinstance(held, Spec):
            memory, gpus = held.leased_memory_bytes, held.gpus
        else:
            memory, gpus = held.memory_bytes, len(held.cards)
        return held.cpu_millis, memory, gpus, held.card_millis * bool(gpus)

    return all(a <= b for a, b in zip(amounts(part), amounts(whole), strict=True))


def _running(lab: Lab, session: Session, booking: Booking) -> list[Allocation]:
    """The environment that the reservation is to start, if it runs now and is no larger."""
    reservation = booking.reservation
    found = allocations.present(
        session, *allocations.AT_WORK, Environment.id == reservation.environment_id
    )
    return [
        allocation
        for allocation in found
        if _is_within(allocation.lease, reservation.spec)
        if not allocation.lease.draws_on
        or session.get_one(Lease, allocation.lease.draws_on).released_at
    ]


def _around(
    lab: Lab,
    session: Session,
    booking: Booking,
    requests: Sequence[model.Request],
    machines: Sequence[model.Machine],
    running: Sequence[Allocation],
) -> list[model.Placement] | None:
    """Place the reservation on the resources that these already use, so that they need not stop."""
    if not running:
        return None
    gpus = {gpu for allocation in running for gpu in allocation.lease.cards}
    first = replace(requests[0], prefers_gpus=tuple(gpus) or requests[0].prefers_gpus)
    fleet = capacity.fleet(lab, session, "head", _covering(machines, first, running))
    found = placing.placed(fleet, booking.reservation, [first, *requests[1:]])
    is_there = found and found[0].machine.id == running[0].lease.machine_id
    return found if found and is_there and gpus.issubset(found[0].lease.cards) else None


def _covering(
    machines: Sequence[model.Machine], first: model.Request, running: Sequence[Allocation]
) -> list[model.Machine]:
    own = {
        allocation.lease.id: allocation.lease.own_until or allocation.lease.guaranteed_until
        for allocation in running
    }

    def covered(lease: model.Lease) -> model.Lease:
        if lease.id not in own:
            return lease
        return replace(
            lease, guaranteed_until=own[lease.id], covered=(first.starts_at, first.ends_at)
        )

    return [replace(machine, leases=tuple(map(covered, machine.leases))) for machine in machines]


def _must_be_within_quota(
    lab: Lab, session: Session, booking: Booking, spans: placing.Spans, leases: Sequence[Lease]
) -> None:
    quotas = Quotas(lab, session, {lease.id for lease in leases})
    if spans and (cause := quotas.against_booking(booking.owner, booking.reservation.spec, spans)):
        raise Conflict(cause.words, "over_quota")


def _keep_inside(lab: Lab, session: Session, booked: Lease, inside: Sequence[Allocation]) -> None:
    for allocation in inside:
        reservation_use.move_into_and_cover(lab, session, allocation, booked)
    for allocation in inside:
        machine = capacity.machine(lab, session, booked.machine_id)
        if not reservation_use.can_hold(lab, machine, booked, allocation.lease):
            raise Conflict(
                "The environments that are running in the reservation would no longer fit in it. "
                "Stop them first.",
                "still_running",
            )


def must_not_be_too_many(session: Session, owner: Person, more_seats: int = 0) -> None:
    count = select(func.count().filter(col(Lease.seat) == 0), func.count())
    booked = count.where(col(Lease.reservation_id).is_not(None), col(Lease.released_at).is_(None))
    occurrences, seats = session.exec(booked.where(Lease.person_id == owner.id)).one()
    if occurrences > MOST_OCCURRENCES_OF_ONE_PERSON:
        raise Conflict(
            f"You can have at most {MOST_OCCURRENCES_OF_ONE_PERSON} occurrences booked.",
            "over_quota",
        )
    if seats + more_seats > MOST_SEATS_OF_ONE_PERSON:
        raise Conflict(
            f"You can have at most {MOST_SEATS_OF_ONE_PERSON:,} seats booked, counting each week. "
            "Book fewer weeks now, and the rest later.",
            "over_quota",
        )
