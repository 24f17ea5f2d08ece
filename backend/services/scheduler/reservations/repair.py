"""Moves a reservation that its machine or GPU cannot provide, or warns its owner."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from zoneinfo import ZoneInfo

from sqlmodel import Session, col, select

from backend.allocator import guarantees, model
from backend.allocator.fleet import Fleet
from backend.allocator.place import place, place_all
from backend.protocol.quantities import quoted
from backend.protocol.times import show_span
from backend.services.core import THE_PORTAL, Lab, audit
from backend.services.fleet import (
    allocations,
    capacity,
    disk_copies,
    machine_rows,
    machine_states,
    reservation_records,
)
from backend.services.fleet.reservation_records import Booking
from backend.services.scheduler.reservations import placing, release
from backend.store.tables import Disk, Environment, Lease, Machine, Reservation, Start

_WITH_BOOKINGS = select(Lease.machine_id).where(
    col(Lease.reservation_id).is_not(None), col(Lease.released_at).is_(None)
)


def repair_all(lab: Lab, session: Session, is_by_choice: bool = False) -> None:
    """With `is_by_choice`, a reservation moves only as a whole, and the caller handles the rest."""
    booked = select(Lease.id, Lease.note).where(col(Lease.reservation_id).is_not(None))
    notes = dict(session.exec(booked.where(col(Lease.released_at).is_(None))).all())
    if not notes:
        return
    _follow_their_disks(lab, session)
    reasons, unjudged = _reasons(lab, session)
    for lease_id in notes.keys() - reasons.keys() - unjudged:
        if notes[lease_id]:
            _is_well_again(lab, session, session.get_one(Lease, lease_id))
    troubled = [session.get_one(Lease, lease_id) for lease_id in reasons]
    soonest_first = sorted(troubled, key=lambda lease: lease.starts_at)
    for reservation_id in dict.fromkeys(lease.reservation_id for lease in soonest_first):
        booking = reservation_records.with_id(session, reservation_id)
        if not (leases := [lease for lease in booking.leases if lease.id in reasons]):
            continue
        places = _new_places(lab, session, booking, leases, may_be_late=not is_by_choice)
        left = _move(lab, session, booking, leases, places, reasons[leases[0].id])
        if not is_by_choice and any(lease.note != reasons[lease.id] for lease in left):
            _endanger(lab, session, booking, left, reasons)
        if len(left) < len(leases):
            # The resources that it has left may be enough for the rest.
            reasons, _ = _reasons(lab, session)


def _reasons(lab: Lab, session: Session) -> tuple[dict[str, str], set[str]]:
    """Return why each lease cannot be kept, and the leases whose machines cannot be judged yet."""
    machines = capacity.machines(lab, session, ids=set(session.exec(_WITH_BOOKINGS)))
    # A portal that has just started has had no reports, and a new agent is not ready yet.
    is_early = lab.now() - lab.uptime.since < lab.settings.portal.offline_after
    passing = ("preparing", *(["offline"] if is_early else []))
    unjudged = {
        lease.id
        for machine in machines
        if machine.unavailable not in (None, machine_rows.DRAINED)
        if machine_states.state_of(lab, session.get_one(Machine, machine.id)) in passing
        for lease in machine.leases
    }
    found = {
        lease.id: why
        for _, lease, why in guarantees.broken_reservations(Fleet(machines, lab.now()))
    }
    if not is_early:
        found |= {
            lease.id: (
                f'machine "{session.get_one(Machine, disk.machine_id).name}", which has its '
                "environment's disk, is offline"
            )
            for lease, disk, copy in _away_from_their_disks(session)
            if not (copy and copy.made_at)
            and not machine_states.is_reporting(lab, session, disk.machine_id)
        }
    return {key: why for key, why in found.items() if key not in unjudged}, unjudged


def _away_from_their_disks(session: Session) -> Iterator[tuple[Lease, Disk, Disk | None]]:
    """Yield each occurrence that is away from its disk, with the copy on its machine, if any."""
    for lease, disk in session.exec(
        select(Lease, Disk)
        .join(Reservation, col(Reservation.id) == Lease.reservation_id)
        .join(Disk, col(Disk.environment_id) == Reservation.environment_id)
        .where(col(Lease.released_at).is_(None), Lease.machine_id != Disk.machine_id)
        .where(*disk_copies.IS_ORIGINAL)
        .where(
            select(Start.id)
            .where(Start.disk_id == Disk.id, col(Start.is_held_back).is_(False))
            .exists()
        )
    ).all():
        copy = disk_copies.copy_of(session, session.get_one(Environment, disk.environment_id))
        yield lease, disk, copy if copy and copy.machine_id == lease.machine_id else None


def _follow_their_disks(lab: Lab, session: Session) -> None:
    """Move occurrences to their disk's machine. That spares a copy, and lets it keep running."""
    away = defaultdict(list)
    for lease, _, copy in _away_from_their_disks(session):
        if not copy:
            away[lease.reservation_id].append(lease)
    for reservation_id, leases in away.items():
        booking = reservation_records.with_id(session, reservation_id)
        places = _new_places(lab, session, booking, leases, may_be_late=False, must_stay=True)
        _move(lab, session, booking, leases, places, "the disk of its environment is there")


def _move(
    lab: Lab,
    session: Session,
    booking: Booking,
    leases: list[Lease],
    places: dict[str, model.Placement],
    why: str,
) -> list[Lease]:
    """Return the occurrences that stay where they are."""
    moved = []
    for lease in booking.leases:
        if found := places.get(lease.id):
            release.detach_users(
                lab, session, lease, "its reservation has moved", stays_booked=True
            )
            placing.put(lab, session, lease, found)
            lease.has_started_environment &= bool(lease.used_at)
            moved.append(found)
    if moved:
        booking.reservation.revision += 1
        booking.announce(session)
        first, zone = moved[0].lease, ZoneInfo(booking.reservation.time_zone)
        where = " and ".join(dict.fromkeys(quoted(placed.machine.name) for placed in moved))
        span = show_span(first.starts_at, first.guaranteed_until, zone)
        what = "Some seats of your" if booking.reservation.seats else "Your"
        verb = "have" if booking.reservation.seats else "has"
        text = f'{what} reservation "{booking.name}" {verb} moved to {where}, since {why}. '
        text += f"It is booked for {span}"
        later = len({placed.lease.guaranteed_until for placed in moved}) - 1
        text += f", and {later} more of its weeks." if later else "."
        booking.notify(lab, session, "reservation-moved", "has moved", text)
        audit.record(
            lab, session, THE_PORTAL, "reservation.move", booking.full_name, f"To {where}."
        )
    return [lease for lease in leases if lease.id not in places]


def _new_places(
    lab: Lab,
    session: Session,
    booking: Booking,
    troubled: list[Lease],
    may_be_late: bool,
    must_stay: bool = False,
) -> dict[str, model.Placement]:
    reservation, machines = booking.reservation, capacity.machines(lab, session)
    spans = [(lease.starts_at, lease.guaranteed_until) for lease in booking.leases]
    requests = {
        lease.id: replace(request, prefers=lease.machine_id, prefers_gpus=tuple(lease.cards))
        for lease, request in zip(
            booking.leases, placing.requests_for(lab, session, reservation, spans), strict=True
        )
        # People may be at work in it, also on a machine that is silent.
        if lease.starts_at > lab.now()
        or not allocations.present(session, Lease.draws_on == lease.id, *allocations.AT_WORK)
    }
    if must_stay:
        requests = {key: asked.staying() for key, asked in requests.items()}
    # Its environment's disk will be on one machine, so all its weeks go together.
    is_tied = reservation.environment_id and not any(asked.disk_on for asked in requests.values())
    if not is_tied:
        requests = {lease.id: requests[lease.id] for lease in troubled if lease.id in requests}
    fleet = capacity.fleet(lab, session, "none", capacity.without(machines, requests))
    places: dict[str, model.Placement] = {}
    for seat in sorted({lease.seat for lease in troubled}):
        leases = [lease for lease in booking.of_seat(seat).leases if lease.id in requests]
        weeks = {lease.id: requests[lease.id] for lease in leases}
        places |= _place_weeks(fleet, weeks, bool(is_tied), may_be_late)
        for lease in leases:
            if found := places.get(lease.id):
                fleet.hold(found.machine.id, found.lease, lease.disk_bytes)
    return places


def _place_weeks(
    fleet: Fleet, requests: dict[str, model.Request], is_tied: bool, may_be_late: bool
) -> dict[str, model.Placement]:
    on_time = list(requests.values())
    # A late start is better than none, where a borrower needs its grace period first.
    late = [
        replace(asked, starts_at=max(asked.starts_at, fleet.now + fleet.notice))
        for asked in on_time
    ]
    for tried in (on_time, late) if may_be_late else (on_time,):
        is_possible = tried and all(asked.length > timedelta(0) for asked in tried)
        if is_possible and (found := place_all(fleet, tried, apart=not is_tied)):
            return dict(zip(requests, found, strict=True))
    each = {} if is_tied else {key: place(fleet, asked) for key, asked in requests.items()}
    return {key: found for key, found in each.items() if found}


def _endanger(
    lab: Lab, session: Session, booking: Booking, leases: list[Lease], reasons: dict[str, str]
) -> None:
    for lease in leases:
        lease.note = reasons[lease.id]
    first, zone = leases[0], ZoneInfo(booking.reservation.time_zone)
    text = (
        f'Your reservation "{booking.name}" cannot be kept for '
        f"{show_span(first.starts_at, first.guaranteed_until, zone)}: {first.note}, and it cannot "
        "move. It stays booked, and moves as soon as it can."
    )
    booking.notify(lab, session, "reservation-endangered", "is at risk", text)
    booking.announce(session)


def _is_well_again(lab: Lab, session: Session, lease: Lease) -> None:
    booking = reservation_records.with_id(session, lease.reservation_id)
    lease.note, lease.booked_at = "", lab.now()
    if not any(lease.note for lease in booking.leases):
        text = f'Your reservation "{booking.name}" can be kept again.'
        booking.notify(lab, session, "reservation-safe", "is no longer at risk", text)
    booking.announce(session)
