"""Warns borrowers, withdraws warnings, and stops borrowers when their grace period is over."""

from dataclasses import replace
from datetime import datetime

from sqlmodel import Session, col, or_, select

from backend.allocator import model
from backend.allocator.explanations import IN_THE_WAY
from backend.allocator.preemption import LOOKAHEAD, Victim, victims
from backend.services.accounts.notifications import when
from backend.services.core import THE_PORTAL, Lab, audit
from backend.services.fleet import allocations, capacity, machine_rows
from backend.services.fleet.allocations import Allocation
from backend.services.scheduler import reservation_use, stops
from backend.store.tables import NOBODY, Lease, Start


def everywhere(lab: Lab, session: Session) -> None:
    horizon = lab.now() + lab.settings.leases.time_to_clear + LOOKAHEAD
    may_have_to_go = or_(Lease.guaranteed_until <= horizon, col(Lease.stop_at).is_not(None))
    starts = select(Lease.machine_id).where(col(Lease.reservation_id).is_(None), may_have_to_go)
    starts = starts.where(Lease.person_id != NOBODY)
    if ids := set(session.exec(starts.where(col(Lease.released_at).is_(None)))):
        for machine in capacity.machines(lab, session, ids=ids):
            _on(lab, session, machine)


def is_possible(lab: Lab, machine: model.Machine) -> bool:
    """Whether anyone here has a warning, or a guarantee is about to begin that could cause one."""
    horizon = lab.now() + lab.settings.leases.time_to_clear + LOOKAHEAD
    return any(
        lease.stop_at or (not lease.in_use and lease.starts_at <= horizon)
        for lease in machine.leases
    )


def on(lab: Lab, session: Session, machine_id: str) -> None:
    """Call this after a change to the machine's calendar, so that warnings go out at once."""
    _on(lab, session, capacity.machine(lab, session, machine_id))


def _on(lab: Lab, session: Session, machine: model.Machine) -> None:
    now, settings = lab.now(), lab.settings.leases
    found = victims(_what_can_begin(machine), now, settings.notice, settings.handover)
    if not found and not any(lease.stop_at for lease in machine.leases):
        return None
    present = {
        allocation.lease.id: allocation
        for allocation in allocations.present(session, Start.machine_id == machine.id)
    }
    leaving = {}
    for due in found:
        allocation = present[due.borrower.id]
        home = reservation_use.occurrence_for(
            lab, session, machine, allocation, max(now, due.needed_by.starts_at)
        )
        if allocation.is_stopping or not home:
            leaving[allocation.lease.id] = due
        elif (
            reservation_use.can_switch_to(due.borrower, home, now)
            and allocation.lease.draws_on != home.id
        ):
            reservation_use.move_into(lab, session, allocation, home)
            return on(lab, session, machine.id)
        else:  # It moves in once its present reservation has ended, so it counts against this one.
            others = (lease for lease in machine.leases if lease.id != allocation.lease.id)
            machine = replace(machine, leases=(*others, replace(due.borrower, draws_on=home.id)))
    for allocation in present.values():
        if allocation.start.is_held_back:
            _expect(session, allocation, list(leaving.values()), now)
        elif not allocation.is_stopping:
            _give_notice_or_stop(lab, session, allocation, leaving.get(allocation.lease.id))
    return None


def _what_can_begin(machine: model.Machine) -> model.Machine:
    """Leave out the leases that could not start anyway, so that nobody is stopped for them."""
    is_drained = machine.unavailable == machine_rows.DRAINED
    futile = {
        lease.id
        for lease in machine.leases
        if lease.is_endangered or (is_drained and lease.purpose == "start" and not lease.in_use)
    }
    return capacity.without([machine], futile)[0]


def _give_notice_or_stop(
    lab: Lab, session: Session, allocation: Allocation, due: Victim | None
) -> None:
    lease, name = allocation.lease, allocation.name
    if not due:
        if lease.stop_at:
            lease.stop_at = None
            text = f'The resources of "{name}" are not needed after all, so it keeps running.'
            allocation.notify(lab, session, "stop-withdrawn", "will not be stopped", text)
            allocation.announce(session)
        return
    cause, at = IN_THE_WAY[due.needed_by.purpose], when(lab, allocation.owner, due.stop_at)
    if due.stop_at <= lab.now():
        reason = f"Its guarantee had ended, and it was stopped on {at} for {cause}."
        stops.stop(lab, session, allocation.environment, reason)
        text = (
            f'Environment "{name}" was stopped for {cause}. Its disk is kept: labyard start {name}'
        )
        allocation.notify(lab, session, "stopped", "was stopped", text)
        subject = allocation.full_name
        audit.record(lab, session, THE_PORTAL, "environment.displace", subject, f"For {cause}.")
    elif due.stop_at != lease.stop_at:
        lease.stop_at = due.stop_at
        text = (
            f'Environment "{name}" will be stopped on {at}, since its resources are needed for '
            f"{cause}. Save your work. Programs then get SIGTERM, and its disk is kept."
        )
        allocation.notify(lab, session, "stop-coming", "will be stopped", text)
        allocation.announce(session)


def _expect(session: Session, allocation: Allocation, leaving: list[Victim], now: datetime) -> None:
    begins = max(now, allocation.lease.starts_at)
    in_its_way = (
        due for due in leaving if due.needed_by.starts_at <= begins or not allocation.lease.draws_on
    )
    times = [due.stop_at for due in in_its_way]
    if now < (expected := max([begins, *times])) != allocation.start.expected_at:
        allocation.start.expected_at = expected
        allocation.announce(session)
