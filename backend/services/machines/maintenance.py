"""Time in which a machine is closed. Only by force does it break a promise."""

from datetime import datetime

from pydantic import BaseModel
from sqlmodel import Session, col, select

from backend.protocol.names import Label
from backend.protocol.times import show_span
from backend.services import audit, topics
from backend.services.acting import change
from backend.services.actors import Actor
from backend.services.environments import runs
from backend.services.environments.runs import Run
from backend.services.errors import Conflict, Invalid, NotFound
from backend.services.lab import Lab
from backend.services.leases import displace, ending
from backend.services.machines.manage import named
from backend.services.notices.post import when
from backend.services.people.records import zone_of
from backend.services.requests import Description
from backend.services.reservations import records, release, repair
from backend.services.spans import Span
from backend.store.changes import announce
from backend.store.tables import Lease, Machine, Maintenance


class NewMaintenance(Span):
    machine: Label
    reason: Description = ""
    force: bool = False
    """Cut short the guarantees and reservations that cannot move. Their owners are told."""


class MaintenanceView(BaseModel):
    id: str
    machine: str
    start: datetime
    end: datetime
    when: str
    reason: str


def listing(lab: Lab, actor: Actor) -> list[MaintenanceView]:
    query = select(Maintenance, Machine.name).join(Machine).where(Maintenance.ends_at > lab.now())
    with lab.database.read() as session:
        rows = session.exec(query.order_by(col(Maintenance.starts_at), Machine.name))
        return [_view(actor, one, name) for one, name in rows]


def plan(lab: Lab, actor: Actor, request: NewMaintenance) -> MaintenanceView:
    actor.must_be_admin("plan maintenance")
    with change(lab, actor) as session:
        start, end = request.read(request.zone(actor.zone), lab.now())
        closed = _add(lab, session, request, start, end)
        shown = _view(actor, closed, request.machine)
        there = (Lease.machine_id == closed.machine_id, Lease.guaranteed_until > start)
        repair.mend(lab, session, is_by_choice=True)
        booked = records.having(session, *there, Lease.starts_at < end)
        running = runs.present(session, *there, Lease.starts_at < end)
        affected = [f"the reservation {booking.full_name}" for booking, _ in booked]
        affected += [f"the environment {run.owner.name}/{run.name}" for run in running]
        if affected and not request.force:
            affected = list(dict.fromkeys(affected))
            raise Conflict(
                f"That time on {request.machine} is promised to {', '.join(affected[:10])}"
                f"{' and more' * (len(affected) > 10)}. Choose another, or force it.",
                "promised",
                affected=affected,
            )
        for run in running:
            _cut_guarantee(lab, session, run, closed)
        for _, lease in booked:
            _cut_reservation(lab, session, lease, closed)
        displace.on(lab, session, closed.machine_id)
        detail = " ".join([f"{shown.when}.", closed.reason, *(f"Cut: {one}." for one in affected)])
        audit.record(lab, session, actor, "maintenance.plan", request.machine, detail)
        announce(session, topics.ROOM)
        return shown


def cancel(lab: Lab, actor: Actor, maintenance_id: str) -> None:
    """Also of one that is under way, which then ends."""
    actor.must_be_admin("cancel maintenance")
    with change(lab, actor) as session:
        if not (closed := session.get(Maintenance, maintenance_id)):
            raise NotFound("There is no such maintenance.")
        session.delete(closed)
        displace.on(lab, session, closed.machine_id)
        shown = _view(actor, closed, session.get_one(Machine, closed.machine_id).name)
        audit.record(lab, session, actor, "maintenance.cancel", shown.machine, f"{shown.when}.")
        announce(session, topics.ROOM)


def _add(
    lab: Lab, session: Session, request: NewMaintenance, start: datetime, end: datetime
) -> Maintenance:
    try:
        machine = named(session, request.machine)
    except NotFound as error:
        raise Invalid(error.detail, field="machine") from None
    if not machine.inventory:
        raise Invalid(f"{machine.name} has not joined the lab yet.", field="machine")
    there = select(Maintenance).where(Maintenance.machine_id == machine.id)
    if session.exec(there.where(Maintenance.starts_at < end, Maintenance.ends_at > start)).first():
        raise Conflict(f"{machine.name} has maintenance at that time already.", "promised")
    closed = Maintenance(
        machine_id=machine.id,
        starts_at=start,
        ends_at=end,
        reason=request.reason,
        created_at=lab.now(),
    )
    session.add(closed)
    return closed


def _cut_guarantee(lab: Lab, session: Session, run: Run, closed: Maintenance) -> None:
    why = f"its machine has maintenance from {when(lab, run.owner, closed.starts_at)}{_for(closed)}"
    run.lease.guaranteed_until = max(closed.starts_at, run.lease.starts_at)
    run.lease.own_until = run.lease.own_until and min(run.lease.own_until, closed.starts_at)
    run.lease.note = "its room is needed for maintenance"
    text = f"The guarantee of {run.name} is cut short, since {why}. It gets notice before a stop."
    if run.start.is_held_back:
        ending.stop(lab, session, run.environment, f"It did not start, since {why}.")
        text = f"{run.name} will not start, since {why}."
    run.tell(lab, session, "maintenance", "must make way for maintenance", text)
    run.announce(session)


def _cut_reservation(lab: Lab, session: Session, lease: Lease, closed: Maintenance) -> None:
    booking = records.with_id(session, lease.reservation_id)
    zone, why = zone_of(lab, booking.owner), f"its machine has maintenance{_for(closed)}"
    was = show_span(lease.starts_at, lease.guaranteed_until, zone)
    booking.reservation.revision += 1
    booking.announce(session)
    before = closed.starts_at - max(lease.starts_at, lab.now())
    after = lease.guaranteed_until - closed.ends_at
    is_in_use = bool(runs.present(session, Lease.draws_on == lease.id))
    if before.total_seconds() > 0 and (before >= after or is_in_use):
        lease.guaranteed_until = closed.starts_at
    elif after.total_seconds() > 0:
        release.let_go(lab, session, lease, "its room is needed for maintenance", stays_booked=True)
        lease.starts_at, lease.has_started_environment = closed.ends_at, False
    else:
        release.release(lab, session, booking, lease, "its room is needed for maintenance")
    left = f"now holds for {show_span(lease.starts_at, lease.guaranteed_until, zone)}"
    outcome = "is cancelled" if lease.released_at else left
    text = f"Your reservation {booking.name} for {was} {outcome}, since {why}. It could not move."
    booking.tell(lab, session, "maintenance", "must make way for maintenance", text)


def _for(closed: Maintenance) -> str:
    return f" ({closed.reason})" if closed.reason else ""


def _view(actor: Actor, one: Maintenance, machine: str) -> MaintenanceView:
    return MaintenanceView(
        id=one.id,
        machine=machine,
        start=one.starts_at,
        end=one.ends_at,
        when=show_span(one.starts_at, one.ends_at, actor.zone),
        reason=one.reason,
    )
