"""Books a reservation with seats: the same spec many times, with each seat placed by itself."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from zoneinfo import ZoneInfo

from sqlmodel import Session, col

from backend.allocator import alternatives, gangs, model
from backend.allocator.explanations import why_not
from backend.allocator.fleet import Fleet
from backend.allocator.holds import Preemption
from backend.allocator.place import place_all
from backend.allocator.quota import Quota
from backend.protocol.disk_space import LEAST_DISK_SPACE
from backend.protocol.quantities import GIB, show_size
from backend.protocol.spec import Spec
from backend.protocol.times import next_minute, show_span, show_time
from backend.services.catalog.quota_rules import Quotas
from backend.services.core import Conflict, Lab, Problem
from backend.services.fleet import allocations, capacity, reservation_records
from backend.services.fleet.reservation_records import Booking
from backend.services.scheduler import preemption, rejections, unmet_demand
from backend.services.scheduler.reservations import placing, release
from backend.services.scheduler.reservations.booking import book as book_one_seat
from backend.services.scheduler.reservations.booking import must_not_be_too_many
from backend.store.tables import Lease


@dataclass(frozen=True)
class _Seat:
    machine_id: str | None
    needs_disk: bool = True
    is_in_use: bool = False


def book(lab: Lab, session: Session, booking: Booking, spans: placing.Spans) -> Booking:
    """Replace all of its leases. A seat in which someone is working stays where it is."""
    reservation, old, count = booking.reservation, booking.leases, booking.reservation.seats
    assert count
    inside = allocations.present(session, col(Lease.draws_on).in_([lease.id for lease in old]))
    in_use = {allocation.lease.draws_on for allocation in inside}
    kept = [x for x in old if x.id in in_use and max(x.starts_at, spans[0][0]) <= lab.now()]
    if len(kept) > count:
        detail = f"{len(kept)} seats are in use now, so it cannot have fewer."
        raise Conflict(detail, "still_running", field="seats")
    seats = _seats(booking, kept, count)
    for lease in old:
        if not any(lease is other for other in kept):
            release.end_occurrence(lab, session, lease, "its reservation was changed")
    must_not_be_too_many(session, booking.owner, count * len(spans) - len(kept))

    requests = placing.requests_for(lab, session, reservation, spans)
    quotas = Quotas(lab, session, {x.id for x in (*kept, *(user.lease for user in inside))})
    if excess := quotas.against_booking(booking.owner, _gang(requests[0], count).total, spans):
        raise Conflict(f"All {count} seats count towards your quota. {excess.words}", "over_quota")
    for number, lease in enumerate(kept):
        lease.seat = number
        book_one_seat(lab, session, replace(booking, leases=[lease], seat=number), spans[:1])

    new_fleet = partial(capacity.fleet, lab, session, "head")
    for spec in _with_smaller_disks(new_fleet(), requests[0].spec, count, is_new=not old):
        requests = [replace(week, spec=spec) for week in requests]
        if placed := _place(new_fleet(), seats, requests):
            break
    else:
        raise _refusal(new_fleet(), booking, requests, len(kept))
    reservation.spec = reservation.spec.model_copy(update={"disk_bytes": spec.disk_bytes})
    for number, (seat, placements) in enumerate(zip(seats, placed, strict=True)):
        leases = [placing.new_occurrence(lab, session, reservation, x, number) for x in placements]
        if seat.needs_disk:
            leases[0].disk_bytes = spec.disk_bytes
    booking = reservation_records.with_id(session, reservation.id)
    for machine_id in {lease.machine_id for lease in (*old, *booking.leases)}:
        preemption.on(lab, session, machine_id)
    booking.announce(session)
    return booking


def _seats(booking: Booking, kept: Sequence[Lease], count: int) -> list[_Seat]:
    """Those in use come first. Seats keep their machines, because the students' disks are there."""
    first_leases = {lease.seat: lease for lease in reversed(booking.leases)}
    others = (first_leases[seat] for seat in sorted(first_leases.keys() - {x.seat for x in kept}))
    seats = [_Seat(lease.machine_id, needs_disk=False, is_in_use=True) for lease in kept]
    seats += [_Seat(lease.machine_id, needs_disk=lease.disk_bytes > 0) for lease in others]
    return [*seats, *[_Seat(None)] * count][:count]


def _with_smaller_disks(fleet: Fleet, spec: Spec, count: int, is_new: bool) -> Iterator[Spec]:
    """All seats get the same disk. Default disks together take at most half of the free space."""
    if spec.disk_is_exact or spec.kind == "vm" or not is_new:
        yield spec
        return
    size = min(spec.disk_bytes, int(fleet.free_disk.clip(0).sum()) // 2 // count)
    while size > LEAST_DISK_SPACE:
        yield spec.model_copy(update={"disk_bytes": size // GIB * GIB, "disk_is_exact": True})
        size //= 2
    least = min(spec.disk_bytes, LEAST_DISK_SPACE)
    yield spec.model_copy(update={"disk_bytes": least, "disk_is_exact": True})


def _place(
    fleet: Fleet, seats: Sequence[_Seat], requests: Sequence[model.Request]
) -> list[list[model.Placement]] | None:
    """Each seat gets one machine for all of its weeks, if that is possible."""
    placed = []
    for seat in seats:
        weeks = [
            replace(week, prefers=seat.machine_id, is_booked=not seat.needs_disk)
            for week in (requests[1:] if seat.is_in_use else requests)
        ]
        if (found := place_all(fleet, weeks, apart=True) if weeks else []) is None:
            return None
        for placement in found:
            fleet.hold(placement.machine.id, placement.lease)
        if seat.needs_disk:
            fleet.take_disk(fleet.rows[found[0].machine.id], requests[0].spec.disk_bytes)
        placed.append(found)
    return placed


def _gang(request: model.Request, count: int) -> gangs.Gang:
    return gangs.Gang((request,) * count, gangs.Layout())


def _most(fleet: Fleet, request: model.Request, leaving: Preemption = Preemption.BORROWERS) -> int:
    free = fleet.free(request.starts_at, request.ends_at, leaving)
    return int(gangs.how_many_fit(fleet, request, free).sum())


def _refusal(fleet: Fleet, booking: Booking, weeks: Sequence[model.Request], kept: int) -> Problem:
    count, zone = booking.reservation.seats or 1, ZoneInfo(booking.reservation.time_zone)
    most = [_most(fleet, week) + (kept if week is weeks[0] else 0) for week in weeks]
    taken = [week for week, fitting in zip(weeks, most, strict=True) if fitting < count]
    worst, fitting = weeks[most.index(min(most))], min(*most, count - 1)
    spec, alone = worst.spec, why_not(fleet, worst)
    if alone.never:
        detail = f"One seat is too large. {alone.sentence}"
        return rejections.Advice(detail=detail, never=True, field=alone.field).as_problem()
    size = f"{rejections.size_of(spec)}, and {show_size(spec.disk_bytes)} of disk"
    ever = _most(alternatives.emptied(fleet), worst, Preemption.AT_ONCE)
    advice = rejections.SeatAdvice(
        detail=f"{count} seats do not fit on {show_span(worst.starts_at, worst.ends_at, zone)}. "
        f"The free resources at that time are enough for {fitting}, each with {size}.",
        most_seats=fitting,
        field="seats",
    )
    if ever < count and not kept:
        advice.never = True
        advice.detail = (
            f"{count} seats are too many for this lab. Even with every machine empty, it has "
            f"space for {ever}, each with {size}. Ask for fewer or smaller seats."
        )
    elif len(weeks) == 1 and (start := rejections.earliest(fleet, _gang(worst, count), Quota())):
        advice.earliest_start = start
        advice.detail += f" The earliest start for all is {show_time(next_minute(start), zone)}."
    free = len(weeks) - len(taken)
    problem = placing.with_rest_offered(advice, "no_room", taken if free else [], free, zone)
    unmet_demand.mark_booking(problem, booking.owner.id, fleet, worst)
    return problem
