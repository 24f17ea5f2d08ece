"""Plans and cancels maintenance. It cuts a guarantee or a reservation short only if forced."""

from datetime import datetime

from pydantic import BaseModel
from sqlmodel import Session, select

from backend.protocol.messages import Wanted
from backend.protocol.names import Label
from backend.protocol.quantities import first_few
from backend.protocol.times import show_span
from backend.services.accounts.notifications import when
from backend.services.accounts.person_records import zone_of
from backend.services.accounts.transactions import write_transaction
from backend.services.admin.machines import displacement, impact
from backend.services.core import Actor, Description, Lab, audit, paging, topics
from backend.services.core.errors import Conflict, Invalid, NotFound
from backend.services.core.paging import WHOLE, Page, PageRequest
from backend.services.core.spans import Span
from backend.services.fleet import allocations, reservation_records
from backend.services.fleet.allocations import Allocation
from backend.services.fleet.machine_records import named
from backend.services.fleet.reservation_records import Booking
from backend.services.scheduler import extension, preemption, stops
from backend.services.scheduler.reservations import release, repair
from backend.store.tables import (
    Lease,
    Machine,
    Maintenance,
    Start,
)
from backend.store.tables.leases import Displaced


class NewMaintenance(Span):
    machine: Label
    reason: Description = ""
    force: bool = False
    """Shorten the guarantees and reservations that cannot move. Their owners are notified."""


class MaintenanceView(BaseModel):
    id: str
    machine: str
    start: datetime
    end: datetime
    when: str
    reason: str


class Cancellation(MaintenanceView):
    restored: list[displacement.MaintenanceOutcome]
    """What the maintenance had moved, shortened or cancelled, and what has become of each."""


class Preview(impact.Impact):
    start: datetime
    end: datetime
    when: str


def listing(
    lab: Lab, actor: Actor, request: PageRequest = WHOLE, machine: str | None = None
) -> Page[MaintenanceView]:
    query = select(Maintenance, Machine.name).join(Machine).where(Maintenance.ends_at > lab.now())
    if machine:
        query = query.where(Machine.name == machine)
    with lab.database.read() as session:
        order = [Maintenance.starts_at, Machine.name, Maintenance.id]
        page = paging.fetch(session, query, request, order)
        return page.with_items(_view(actor, window, name) for window, name in page)


def preview(lab: Lab, actor: Actor, request: NewMaintenance) -> Preview:
    """Return what `plan` would do now, and change nothing."""
    actor.must_be_admin("plan maintenance")
    with lab.database.trial() as session:
        window = _add(lab, session, actor, request)
        there = reservation_records.having(session, *_overlapping(window))
        booked, running = _make_way(lab, session, window)
        stuck = {booking.full_name for booking, _ in booked}
        guaranteed = {allocation.start.id for allocation in running}
        bookings = {booking.full_name: booking for booking, _ in there}.values()
        affected = impact.of_reservations(bookings, stuck, "It cannot move, and loses that time.")
        on_it = (Start.machine_id == window.machine_id, Start.wanted == Wanted.RUNNING)
        for allocation in allocations.present(session, *on_it, Lease.starts_at < window.ends_at):
            is_cut = allocation.start.id in guaranteed
            why = "Its guarantee is cut short" if is_cut else "It has no guarantee at that time"
            effect = f"{why}. If it is still running then, it is stopped after a warning."
            affected.append(impact.Affected.of(allocation, effect, is_cut))
        shown = _view(actor, window, request.machine).model_dump(exclude={"id", "reason"})
        return Preview(**shown, affected=affected)


def plan(lab: Lab, actor: Actor, request: NewMaintenance) -> MaintenanceView:
    actor.must_be_admin("plan maintenance")
    with write_transaction(lab, actor) as session:
        window = _add(lab, session, actor, request)
        shown = _view(actor, window, request.machine)
        before = displacement.record(session, window.machine_id)
        booked, running = _make_way(lab, session, window)
        affected = [("reservation", booking.full_name) for booking, _ in booked]
        affected += [("environment", allocation.full_name) for allocation in running]
        if affected and not request.force:
            affected = list(dict.fromkeys(affected))
            names = first_few([f'the {kind} "{name}"' for kind, name in affected])
            raise Conflict(
                f'That time on "{request.machine}" is guaranteed to {names}. Choose another time, '
                "or force the maintenance.",
                "promised",
                affected=[f"the {kind} {name}" for kind, name in affected],
            )
        for allocation in running:
            _cut_guarantee(lab, session, allocation, window)
        for booking, lease in booked:
            _cut_reservation(lab, session, booking, lease, window)
        window.displaced = displacement.changed_since(session, before)
        preemption.on(lab, session, window.machine_id)
        cuts = [f'Shortened: the {kind} "{name}".' for kind, name in affected]
        detail = " ".join([f"{shown.when}.", window.reason, *cuts])
        audit.record(lab, session, actor, "maintenance.plan", request.machine, detail)
        topics.announce(session, topics.CAPACITY)
        return shown


def cancel(lab: Lab, actor: Actor, maintenance_id: str) -> Cancellation:
    """Cancel or end maintenance, and give back what it displaced, where that is still free."""
    actor.must_be_admin("cancel maintenance")
    with write_transaction(lab, actor) as session:
        if not (window := session.get(Maintenance, maintenance_id)):
            raise NotFound("There is no such maintenance.")
        session.delete(window)
        topics.announce(session, topics.MAINTENANCE)
        shown = _view(actor, window, session.get_one(Machine, window.machine_id).name)
        displaced = window.displaced or Displaced()
        restored = displacement.restore(lab, session, displaced, shown.machine)
        preemption.on(lab, session, window.machine_id)
        outcomes = (f"{entry.owner}/{entry.name}: {entry.effect}" for entry in restored)
        detail = " ".join([f"{shown.when}.", *outcomes])
        audit.record(lab, session, actor, "maintenance.cancel", shown.machine, detail)
        topics.announce(session, topics.CAPACITY)
        return Cancellation(**dict(shown), restored=restored)


def _add(lab: Lab, session: Session, actor: Actor, request: NewMaintenance) -> Maintenance:
    start, end = request.read(request.zone(actor.zone), lab.now())
    try:
        machine = named(session, request.machine)
    except NotFound as error:
        raise Invalid(error.detail, field="machine") from None
    if not machine.inventory:
        raise Invalid(f'Machine "{machine.name}" has not joined the lab yet.', field="machine")
    there = select(Maintenance).where(Maintenance.machine_id == machine.id)
    if session.exec(there.where(Maintenance.starts_at < end, Maintenance.ends_at > start)).first():
        raise Conflict(
            f'Machine "{machine.name}" has maintenance at that time already.', "promised"
        )
    window = Maintenance(
        machine_id=machine.id,
        starts_at=start,
        ends_at=end,
        reason=request.reason,
        created_at=lab.now(),
    )
    session.add(window)
    topics.announce(session, topics.MAINTENANCE)
    return window


def _overlapping(window: Maintenance) -> tuple[object, ...]:
    overlaps = Lease.guaranteed_until > window.starts_at, Lease.starts_at < window.ends_at
    return Lease.machine_id == window.machine_id, *overlaps


def _make_way(
    lab: Lab, session: Session, window: Maintenance
) -> tuple[list[tuple[Booking, Lease]], list[Allocation]]:
    """Move the reservations that can move. Return the reservations and guarantees that remain."""
    repair.repair_all(lab, session, is_by_choice=True)
    there = _overlapping(window)
    return reservation_records.having(session, *there), allocations.present(session, *there)


def _cut_guarantee(lab: Lab, session: Session, allocation: Allocation, window: Maintenance) -> None:
    name, start = allocation.name, window.starts_at
    why = f"its machine has maintenance from {when(lab, allocation.owner, start)}{_for(window)}"
    extension.shorten(session, allocation, start, "its resources are needed for maintenance")
    text = (
        f'The guarantee of "{name}" is cut short, since {why}. You get a warning before it is '
        "stopped."
    )
    if allocation.start.is_held_back:
        stops.stop(lab, session, allocation.environment, f"It did not start, since {why}.")
        text = f'Environment "{name}" will not start, since {why}.'
    allocation.notify(lab, session, "maintenance", "must make way for maintenance", text)


def _cut_reservation(
    lab: Lab, session: Session, booking: Booking, lease: Lease, window: Maintenance
) -> None:
    zone, why = zone_of(lab, booking.owner), f"its machine has maintenance{_for(window)}"
    was = show_span(lease.starts_at, lease.guaranteed_until, zone)
    release.make_way(lab, session, booking, lease, window)
    left = f"is now booked for {show_span(lease.starts_at, lease.guaranteed_until, zone)}"
    outcome = "is cancelled" if lease.released_at else left
    text = f'Your reservation "{booking.name}" for {was} {outcome}, since {why}. It could not move.'
    text += " This concerns only its seats on that machine." if booking.reservation.seats else ""
    subject, once = "must make way for maintenance", f"{window.id}:{was}"
    booking.notify(lab, session, "maintenance", subject, text, once)


def _for(window: Maintenance) -> str:
    return f" ({window.reason})" if window.reason else ""


def _view(actor: Actor, window: Maintenance, machine: str) -> MaintenanceView:
    return MaintenanceView(
        id=window.id,
        machine=machine,
        start=window.starts_at,
        end=window.ends_at,
        when=show_span(window.starts_at, window.ends_at, actor.zone),
        reason=window.reason,
    )
