"""Writes a reservation's leases, in place of any that it had: all of them, or none."""

from collections.abc import Sequence
from dataclasses import replace

from sqlmodel import Session, col, func, select

from backend.allocator import model
from backend.protocol.spec import Spec
from backend.services import capacity
from backend.services.environments import runs
from backend.services.environments.runs import Run
from backend.services.errors import Conflict
from backend.services.lab import Lab
from backend.services.leases import displace, drawing
from backend.services.quotas.rules import Quotas
from backend.services.reservations import placing, records, release
from backend.services.reservations.records import Booking
from backend.store.tables import Environment, Lease

MOST_TIMES_OF_ONE_PERSON = 500


def book(lab: Lab, session: Session, booking: Booking, spans: placing.Spans) -> Booking:
    reservation, now, old = booking.reservation, lab.now(), booking.leases
    under_way = next((one for one in old if one.starts_at <= now < one.guaranteed_until), None)
    kept = under_way if spans[0][0] <= now else None
    for booked in old:
        if booked is not kept:
            release.let_go(lab, session, booked, "its reservation was changed")
            booked.released_at = now
    inside = runs.present(session, Lease.draws_on == kept.id) if kept else []
    requests = placing.requests_for(lab, session, reservation, spans)
    if old:
        requests[0] = replace(requests[0], prefers=old[0].machine_id)
        requests[0] = replace(requests[0], prefers_cards=tuple(old[0].cards))
    if kept and inside:
        requests[0] = replace(requests[0], disk_on=kept.machine_id)

    left_out = {one.id for one in (*old, *(run.lease for run in inside))}
    machines = capacity.without(capacity.machines(lab, session, "head"), left_out)
    running = None if inside else _running(session, booking, reservation.spec)
    found = running and _around(lab, session, booking, requests, machines, running)
    if found and running:
        # Its guarantee is not counted twice. That is checked again once it draws on this.
        left_out.add(running.lease.id)
    fleet, quotas = capacity.fleet(lab, session, "head", machines), Quotas(lab, session, left_out)
    over_quota = quotas.against_booking(booking.owner, reservation.spec, spans)
    placements = None if over_quota else found or placing.placed(fleet, reservation, requests)
    if not placements:
        raise placing.refusal(fleet, reservation, requests, quotas.of(booking.owner), over_quota)

    leases = [
        _write(lab, session, booking, one, kept if n == 0 else None)
        for n, one in enumerate(placements)
    ]
    is_disk_to_come = not requests[0].disk_on and not leases[0].used_at
    leases[0].disk_bytes = reservation.spec.disk_bytes if is_disk_to_come else 0
    if found and running:
        running.lease.draws_on = leases[0].id
        _must_be_within_quota(lab, session, booking, spans[1:], leases[1:])
    _keep_inside(lab, session, leases[0], inside)
    _must_not_be_too_many(session, booking)
    for machine_id in {one.machine_id for one in (*old, *leases)}:
        displace.on(lab, session, machine_id)
    booking.announce(session)
    booking = records.with_id(session, reservation.id)
    booking.announce(session)
    return booking


def _running(session: Session, booking: Booking, spec: Spec) -> Run | None:
    """The environment that it is to start, if that runs now in no more room than this."""
    found = runs.present(session, Environment.id == booking.reservation.environment_id)
    for run in found:
        lease = run.lease
        fits = lease.cpu_millis <= spec.cpu_millis and lease.memory_bytes <= spec.memory_bytes
        fits &= len(lease.cards) <= spec.gpus and lease.card_millis <= spec.card_millis
        booked = session.get_one(Lease, lease.draws_on) if lease.draws_on else None
        if fits and not run.start.is_held_back and (not booked or booked.released_at):
            return run
    return None


def _around(
    lab: Lab,
    session: Session,
    booking: Booking,
    requests: Sequence[model.Request],
    machines: Sequence[model.Machine],
    run: Run,
) -> list[model.Placement] | None:
    """With the room that it has, so that it need not stop."""
    first = replace(requests[0], prefers_cards=tuple(run.lease.cards))

    def drawing_on_it(lease: model.Lease) -> model.Lease:
        is_it = lease.id == run.lease.id
        return replace(lease, covered=(first.starts_at, first.ends_at)) if is_it else lease

    around = [replace(one, leases=tuple(map(drawing_on_it, one.leases))) for one in machines]
    fleet = capacity.fleet(lab, session, "head", around)
    found = placing.placed(fleet, booking.reservation, [first, *requests[1:]])
    return found if found and set(found[0].lease.cards).issuperset(run.lease.cards) else None


def _write(
    lab: Lab, session: Session, booking: Booking, placement: model.Placement, kept: Lease | None
) -> Lease:
    booked = kept or Lease(
        person_id=booking.owner.id,
        reservation_id=booking.reservation.id,
        starts_at=placement.lease.starts_at,
        guaranteed_until=placement.lease.guaranteed_until,
    )
    placing.put(booked, placement, lab.now())
    session.add(booked)
    return booked


def _must_be_within_quota(
    lab: Lab, session: Session, booking: Booking, spans: placing.Spans, leases: Sequence[Lease]
) -> None:
    quotas = Quotas(lab, session, {one.id for one in leases})
    if spans and (cause := quotas.against_booking(booking.owner, booking.reservation.spec, spans)):
        raise Conflict(cause, "over_quota")


def _keep_inside(lab: Lab, session: Session, booked: Lease, inside: Sequence[Run]) -> None:
    """What draws on it is guaranteed to its new end. Past that it gets back what it can."""
    for run in inside:
        run.lease.guaranteed_until, run.lease.note = booked.guaranteed_until, ""
        run.announce(session)
    for run in inside:
        machine = capacity.machine(lab, session, booked.machine_id)
        if not drawing.can_hold(lab, machine, booked, run.lease):
            raise Conflict(
                "What runs in the reservation would not fit in it any more. Stop that first.",
                "still_running",
            )


def _must_not_be_too_many(session: Session, booking: Booking) -> None:
    theirs = select(func.count()).where(Lease.person_id == booking.owner.id)
    booked = theirs.where(col(Lease.reservation_id).is_not(None), col(Lease.released_at).is_(None))
    if session.exec(booked).one() > MOST_TIMES_OF_ONE_PERSON:
        raise Conflict(f"You may have {MOST_TIMES_OF_ONE_PERSON} times booked.", "over_quota")
