"""Gives a reservation's room back."""

from sqlmodel import Session

from backend.services.environments import runs
from backend.services.environments.deletion import begin_deletion
from backend.services.lab import Lab
from backend.services.leases import ending
from backend.services.reservations.records import Booking
from backend.store.tables import Environment, Lease, QueueEntry


def let_go(lab: Lab, session: Session, booked: Lease, why: str) -> None:
    """Whatever runs in it runs on as borrowed, and gets a guarantee of its own if it can."""
    now = lab.now()
    is_over, has_begun = booked.guaranteed_until <= now, booked.starts_at <= now
    for run in runs.present(session, Lease.draws_on == booked.id):
        if run.start.is_held_back:
            ending.stop(lab, session, run.environment, f"It did not start, since {why}.")
        elif not is_over and (has_begun or run.lease.starts_at >= booked.starts_at):
            run.lease.starts_at = min(run.lease.starts_at, now)
            run.lease.guaranteed_until, run.lease.note = now, why
        if not has_begun:
            run.lease.draws_on = None
        run.announce(session)


def release(lab: Lab, session: Session, booking: Booking, booked: Lease, why: str) -> None:
    """One of its times. With the last, the reservation ends."""
    let_go(lab, session, booked, why)
    booking.announce(session)
    booked.released_at = lab.now()
    booking.leases.remove(booked)
    if booking.leases:
        booking.leases[0].disk_bytes += booked.disk_bytes
        return
    reservation = booking.reservation
    reservation.ended_at = lab.now()
    if reservation.made_environment and reservation.environment_id:
        environment = session.get_one(Environment, reservation.environment_id)
        # It has no files, and nobody has asked for it since.
        if not environment.start_id and not session.get(QueueEntry, environment.id):
            begin_deletion(lab, session, environment)


def end(lab: Lab, session: Session, booking: Booking, why: str) -> None:
    for booked in list(booking.leases):
        release(lab, session, booking, booked, why)
