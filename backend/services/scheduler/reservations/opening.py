"""Opens reservations that are due: fetches their images, and starts their environments."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import bindparam
from sqlmodel import Session, col, select

from backend.allocator.explanations import why_not
from backend.allocator.fleet import Fleet
from backend.protocol.quantities import show_duration
from backend.protocol.spec import Spec
from backend.services.accounts.notifications import notify, when
from backend.services.catalog.image_records import for_machine
from backend.services.core import THE_PORTAL, Lab, audit
from backend.services.fleet import allocations, capacity, reservation_records
from backend.services.fleet.allocations import Allocation
from backend.services.fleet.cluster_members import cluster_name_of
from backend.services.fleet.reservation_records import Booking
from backend.services.scheduler import reservation_use, stops
from backend.services.scheduler.apply import apply
from backend.services.scheduler.placement_requests import (
    PlacementRequest,
    request_for,
    request_for_spec,
)
from backend.services.scheduler.planning import Plan
from backend.services.scheduler.reservations import release
from backend.store.tables import Disk, Environment, Lease, Reservation

MADE_READY_AHEAD = timedelta(days=1)

_MADE = select(Disk.id).where(col(Disk.made_at).is_not(None))
_NEEDING_IMAGES = (
    select(col(Reservation.spec), Reservation.owner_id)
    .join(Lease, col(Lease.reservation_id) == Reservation.id)
    .where(col(Lease.machine_id) == bindparam("machine"), col(Lease.released_at).is_(None))
    .where(col(Lease.starts_at) <= bindparam("soon"), Lease.disk_bytes > 0)
    # A disk that moves brings its image.
    .where(~_MADE.where(Disk.environment_id == Reservation.environment_id).exists())
    .order_by(col(Lease.starts_at), Lease.id)
)


def open_due(lab: Lab, session: Session) -> None:
    _open_clusters(lab, session)
    for booking, booked in reservation_records.having(session, reservation_use.is_open(lab)):
        reservation = booking.reservation
        is_new = not booked.has_started_environment and not reservation.batch
        is_first_seat = booked.seat == booking.leases[0].seat
        if reservation.environment_id and is_new and not booked.note:
            environment = session.get_one(Environment, reservation.environment_id)
            _start(lab, session, booking, booked, environment)
        elif is_first_seat and not (reservation.environment_id or booked.used_at or booked.note):
            use = (
                "Someone must take a seat"
                if reservation.seats
                else "Create or start an environment"
            )
            text = (
                f'Your reservation "{booking.name}" is open until '
                f"{when(lab, booking.owner, booked.guaranteed_until)}. {use} within "
                f"{show_duration(lab.settings.leases.unused_grace)} of its start, or it is "
                "released."
            )
            booking.notify(lab, session, "reservation-open", "is open", text, once=booked.id)
        if booked.starts_at <= lab.now():
            for allocation in allocations.present(session, Lease.draws_on == booked.id):
                if allocation.lease.guaranteed_until < booked.guaranteed_until:
                    reservation_use.cover(allocation.lease, booked)
                    allocation.announce(session)


def images_needed(lab: Lab, session: Session, machine_id: str) -> list[Spec]:
    given = {"machine": machine_id, "soon": lab.now() + MADE_READY_AHEAD}
    rows = session.exec(_NEEDING_IMAGES, params=given).all()
    return [for_machine(lab, session, spec, owner_id) for spec, owner_id in rows if spec.image]


def _start(
    lab: Lab, session: Session, booking: Booking, booked: Lease, environment: Environment
) -> None:
    allocation = allocations.of(session, environment)
    if allocation and not allocation.start.is_held_back:
        if not allocation.is_stopping:
            _take_in(lab, session, booking, booked, allocation)
        return
    if allocation and allocation.lease.draws_on == booked.id:
        booked.has_started_environment = True
        return
    request = request_for_spec(
        lab, session, booking.owner, booking.reservation.spec, None, environment
    )
    if not _start_inside(lab, session, request, [booked]):
        subject = f"{booking.owner.name}/{environment.name}"
        audit.record(
            lab, session, THE_PORTAL, "environment.start", subject, f'For "{booking.name}".'
        )
        return
    inside = reservation_use.as_a_machine(capacity.machine(lab, session, booked.machine_id), booked)
    why = why_not(Fleet([inside], lab.now()), request.gang.first).sentence
    text = (
        f'Reservation "{booking.name}" could not start "{environment.name}", and keeps trying. '
        f"{why}"
    )
    booking.notify(lab, session, "failed", "has not started yet", text, once=booked.id)


def _start_inside(
    lab: Lab, session: Session, request: PlacementRequest, occurrences: Sequence[Lease]
) -> Environment | None:
    """Start each environment in its occurrence, all or none. Return one that does not fit."""
    ids = [environment.id for environment in request.environments]
    pending = {
        other.lease.id for other in allocations.present(session, col(Environment.id).in_(ids))
    }
    machines = capacity.without(capacity.machines(lab, session), pending)
    found = reservation_use.place(lab, session, machines, request, only=occurrences)
    if None in found:
        return request.environments[found.index(None)]
    for environment, booked in zip(request.environments, occurrences, strict=True):
        stops.stop(lab, session, environment)  # It may have been waiting for other resources.
        booked.has_started_environment = True
    apply(lab, session, Plan(request, list(filter(None, found))), is_unattended=True)
    return None


def _take_in(
    lab: Lab, session: Session, booking: Booking, booked: Lease, allocation: Allocation
) -> None:
    """Move a running environment into its reservation. It is never restarted for this."""
    machine = capacity.machine(lab, session, allocation.lease.machine_id)
    held = capacity.lease_on(machine, allocation.lease.id)
    if booked.starts_at > lab.now() and not reservation_use.can_switch_to(held, booked, lab.now()):
        return  # The reservation before this one has not ended yet.
    booked.has_started_environment = True
    if reservation_use.can_move_into(lab, machine, booked, allocation.lease):
        reservation_use.move_into(lab, session, allocation, booked)
        spec = allocation.environment.spec
        if spec == booking.reservation.spec.with_startup_of(spec):
            return
    text = (
        f'Your reservation "{booking.name}" has begun, and "{allocation.name}" runs on other '
        "resources. To use all of the reservation, stop it, and start it at that size."
    )
    booking.notify(lab, session, "reservation-open", "is open", text, once=booked.id)


def _open_clusters(lab: Lab, session: Session) -> None:
    """The reservations of a cluster's members open together, and are lost together."""
    found = defaultdict(list)
    for booking in reservation_records.present(session, col(Reservation.batch).is_not(None)):
        found[booking.reservation.batch].append(booking)
    if not found:
        return
    # A reservation leaves its gang as it ends, if it has started its member or that was deleted.
    ended = select(Reservation.batch).where(col(Reservation.ended_at).is_not(None))
    broken = set(session.exec(ended.where(col(Reservation.batch).in_(found))))
    for batch, bookings in found.items():
        coming = []
        for booking in bookings:
            if not booking.reservation.environment_id:
                release.end(lab, session, booking, "its member was deleted")
            elif not booking.leases[0].has_started_environment:
                coming.append(booking)
        horizon = lab.now() + lab.settings.leases.handover
        if coming and batch in broken:
            _notify(
                lab, session, coming, "is cancelled, because one member has lost its reservation."
            )
            for booking in coming:
                release.end(lab, session, booking, "its cluster's booking was lost")
        elif coming and all(
            booking.leases[0].starts_at <= horizon and not booking.leases[0].note
            for booking in coming
        ):
            _start_cluster(lab, session, coming)


def _start_cluster(lab: Lab, session: Session, bookings: Sequence[Booking]) -> None:
    by_member = {booking.reservation.environment_id: booking for booking in bookings}
    present = allocations.present(session, col(Environment.id).in_(by_member))
    if any(member.is_stopping for member in present):
        return
    for member in present:
        if not member.start.is_held_back:
            booking = by_member.pop(member.environment.id)
            _take_in(lab, session, booking, booking.leases[0], member)
    if not (members := [session.get_one(Environment, key) for key in by_member]):
        return
    request = request_for(lab, session, members, None, as_cluster=True)
    if stuck := _start_inside(lab, session, request, [b.leases[0] for b in by_member.values()]):
        news = f'could not start "{stuck.name}", so none has. It keeps trying.'
        _notify(lab, session, bookings, news)
    else:
        subject = f"{request.owner.name}/{cluster_name_of(members[0])}"
        audit.record(lab, session, THE_PORTAL, "cluster.start", subject, "For its booking.")


def _notify(lab: Lab, session: Session, bookings: Sequence[Booking], news: str) -> None:
    first, name = bookings[0], bookings[0].name.rpartition("-")[0]
    subject = f'The cluster "{name}" has not started'
    text, once = f'The booking of the cluster "{name}" {news}', f"{first.reservation.batch}:{news}"
    notify(lab, session, first.owner, "failed", subject, text, once=once)
