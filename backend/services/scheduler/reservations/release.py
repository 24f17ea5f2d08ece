"""Releases occurrences: when they end, are cancelled, go unused, or meet maintenance."""

from collections.abc import Collection, Sequence

from sqlmodel import Session, col, select

from backend.protocol.quantities import show_duration
from backend.services.catalog.quota_rules import Quotas
from backend.services.core import THE_PORTAL, Lab, audit, topics
from backend.services.fleet import allocations, capacity, machine_states, reservation_records
from backend.services.fleet.allocations import Allocation
from backend.services.fleet.reservation_records import Booking
from backend.services.fleet.usage import accumulator
from backend.services.scheduler import reservation_use, stops
from backend.services.scheduler.deletion import begin_deletion
from backend.store.tables import Environment, Lease, Maintenance, QueueEntry, Reservation, Start


def detach_users(
    lab: Lab, session: Session, booked: Lease, why: str, stays_booked: bool = False
) -> None:
    """Detach what runs in an occurrence. It runs on, with whatever guarantee it has by itself."""
    now = lab.now()
    if booked.starts_at <= now + lab.settings.leases.handover:
        accumulator.catch_up(lab, session, booked.machine_id)
    topics.announce(session, topics.machine(booked.machine_id))
    for allocation in allocations.present(session, Lease.draws_on == booked.id):
        lease = allocation.lease
        if allocation.start.is_held_back:
            stops.stop(lab, session, allocation.environment, f"It did not start, since {why}.")
            allocation.notify_of_failure(lab, session, f"{why[0].upper()}{why[1:]}.")
        elif booked.guaranteed_until > now:
            if lease.own_until:
                lease.guaranteed_until, lease.note = max(now, lease.own_until), why
            # A start that began a little before the occurrence has no guarantee of its own.
            if lease.starts_at > now:
                lease.starts_at = lease.guaranteed_until = now
            lease.draws_on = lease.own_until = None
            allocation.announce(session)
            _keep_to_quota(lab, session, allocation, () if stays_booked else {booked.id})


def _keep_to_quota(
    lab: Lab, session: Session, allocation: Allocation, but_for: Collection[str]
) -> None:
    """Shorten a lease that counts against its owner's quota by itself again."""
    quota = Quotas(lab, session, {*but_for, allocation.lease.id}).of(allocation.owner)
    bound = quota.allows(allocation.environment.spec, lab.now(), allocation.lease.guaranteed_until)
    if bound.reason:
        allocation.lease.guaranteed_until, allocation.lease.note = bound.until, bound.reason


def end_occurrence(lab: Lab, session: Session, booked: Lease, why: str) -> None:
    detach_users(lab, session, booked, why)
    booked.released_at = lab.now()


def release(lab: Lab, session: Session, booking: Booking, booked: Lease, why: str) -> None:
    """Release one lease. With the last one, the reservation ends."""
    end_occurrence(lab, session, booked, why)
    topics.announce(session, topics.CAPACITY, topics.environments(booking.owner.id))
    booking.leases[:] = [lease for lease in booking.leases if lease is not booked]
    if following := next((x for x in booking.leases if x.seat == booked.seat), None):
        following.disk_bytes += booked.disk_bytes
        topics.announce(session, topics.machine(following.machine_id))
    if booking.leases:
        return
    reservation = booking.reservation
    reservation.ended_at = lab.now()
    if booked.has_started_environment or not reservation.environment_id:
        reservation.batch = None  # The rest of its cluster does not depend on it.
    if reservation.environment_id:
        _leave_environment(lab, session, reservation)


def _leave_environment(lab: Lab, session: Session, reservation: Reservation) -> None:
    environment = session.get_one(Environment, reservation.environment_id)
    environment.wanted_at = lab.now()
    # An environment that was created for it is deleted, unless it has files or is still wanted.
    if reservation.made_environment and not environment.start_id:
        if others := reservation_records.present(
            session, Reservation.environment_id == environment.id
        ):
            others[0].reservation.made_environment = True
            others[0].leases[0].disk_bytes = environment.spec.disk_bytes
            others[0].announce(session)
        elif not session.get(QueueEntry, environment.id):
            begin_deletion(lab, session, environment)


def end(lab: Lab, session: Session, booking: Booking, why: str) -> None:
    for booked in list(booking.leases):
        release(lab, session, booking, booked, why)


def make_way(
    lab: Lab, session: Session, booking: Booking, booked: Lease, closed: Maintenance
) -> None:
    """Keep the longer part of an occurrence before or after maintenance, or release all of it."""
    why = "its resources are needed for maintenance"
    accumulator.catch_up(lab, session, booked.machine_id)
    booking.reservation.revision += 1
    booking.announce(session)
    before = closed.starts_at - max(booked.starts_at, lab.now())
    after = booked.guaranteed_until - closed.ends_at
    is_in_use = bool(allocations.present(session, Lease.draws_on == booked.id))
    if before.total_seconds() > 0 and (before >= after or is_in_use):
        booked.guaranteed_until = closed.starts_at
    elif after.total_seconds() > 0:
        detach_users(lab, session, booked, why, stays_booked=True)
        booked.starts_at, booked.has_started_environment = closed.ends_at, False
    else:
        release(lab, session, booking, booked, why)


def release_ended(lab: Lab, session: Session) -> None:
    for booking, booked in reservation_records.having(session, Lease.guaranteed_until <= lab.now()):
        release(lab, session, booking, booked, "its reservation has ended")


def release_unused(lab: Lab, session: Session) -> None:
    """Once one seat is used, the others stay booked, so that a late student still gets one."""
    now = lab.now()
    unused = reservation_records.having(
        session, Lease.starts_at <= now, col(Lease.used_at).is_(None)
    )
    for booking in {booking.reservation.id: booking for booking, _ in unused}.values():
        seats = [lease for lease in booking.leases if lease.starts_at <= now]
        if _is_used(lab, session, seats):
            _mark_used(lab, session, booking, seats)
        elif _is_overdue(lab, session, seats):
            if any(_takes_in_work(lab, session, seat) for seat in seats):
                _mark_used(lab, session, booking, seats)
            else:
                _release_as_unused(lab, session, booking, seats)


def _mark_used(lab: Lab, session: Session, booking: Booking, seats: Sequence[Lease]) -> None:
    for seat in seats:
        seat.used_at = seat.used_at or lab.now()
    booking.announce(session)


def _release_as_unused(
    lab: Lab, session: Session, booking: Booking, seats: Sequence[Lease]
) -> None:
    grace = show_duration(lab.settings.leases.unused_grace)
    text = f'Your reservation "{booking.name}" is released: nobody used it for {grace}.'
    text += " Its later weeks stay booked." if len(booking.leases) > len(seats) else ""
    booking.notify(lab, session, "reservation-released", "is released", text)
    for seat in seats:
        release(lab, session, booking, seat, "its reservation was not used")
    audit.record(lab, session, THE_PORTAL, "reservation.release", booking.full_name)


def _is_used(lab: Lab, session: Session, seats: Sequence[Lease]) -> bool:
    """An environment that Labyard started counts as use once it is busy, or someone logs in."""
    users = select(Start.active_at).join(Lease, col(Lease.id) == Start.lease_id)
    active = session.exec(users.where(col(Lease.draws_on).in_([seat.id for seat in seats])))
    opened_at = seats[0].starts_at - lab.settings.leases.handover
    return any(at and at >= opened_at for at in active) or any(seat.used_at for seat in seats)


def _is_overdue(lab: Lab, session: Session, seats: Sequence[Lease]) -> bool:
    """Time in which it could not be used does not count."""
    since = max(max(seat.starts_at, seat.booked_at or seat.starts_at) for seat in seats)
    if lab.now() < max(since, lab.uptime.since) + lab.settings.leases.unused_grace:
        return False
    inside = allocations.present(session, col(Lease.draws_on).in_([seat.id for seat in seats]))
    is_known = all(_has_figures(lab, session, allocation) for allocation in inside)
    return is_known and not any(seat.note for seat in seats)


def _takes_in_work(lab: Lab, session: Session, booked: Lease) -> bool:
    """Move in a busy environment that the owner started just before the occurrence, beside it."""
    nearby = (Lease.person_id == booked.person_id, Lease.machine_id == booked.machine_id)
    is_early = Lease.starts_at >= booked.starts_at - lab.settings.leases.unused_grace
    at_work = (is_early, col(Start.active_at) >= booked.starts_at)
    for allocation in allocations.present(session, *allocations.AT_WORK, *nearby, *at_work):
        machine = capacity.machine(lab, session, booked.machine_id)
        if reservation_use.can_move_into(lab, machine, booked, allocation.lease):
            booked.used_at = lab.now()
            reservation_use.move_into_and_cover(lab, session, allocation, booked)
            return True
    return False


def _has_figures(lab: Lab, session: Session, allocation: Allocation) -> bool:
    is_heard = machine_states.is_reporting(lab, session, allocation.start.machine_id)
    return is_heard and allocation.start.quiet_seconds is not None
