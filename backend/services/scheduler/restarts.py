"""Starts an environment again after a resize or its machine's reboot. Commands never restart."""

from datetime import timedelta

from sqlmodel import Session, col, or_, select, true

from backend.protocol.messages import Inventory
from backend.protocol.spec import Spec
from backend.services.accounts import account_status
from backend.services.accounts.notifications import notify
from backend.services.core import THE_PORTAL, Lab, audit
from backend.services.fleet import allocations, machine_states
from backend.services.fleet.allocations import Allocation
from backend.services.scheduler import planning
from backend.services.scheduler.apply import apply
from backend.services.scheduler.placement_requests import (
    PlacementRequest,
    request_for_spec,
    time_left,
)
from backend.services.scheduler.rejections import size_of
from backend.store.tables import (
    NOBODY,
    Environment,
    Lease,
    Machine,
    Person,
    QueueEntry,
    Start,
    Task,
)

# As a machine shuts down, its agent may live to report that environments have ended.
_SHUTDOWN = timedelta(minutes=2)


def note_reboot(session: Session, machine: Machine, now: Inventory) -> None:
    before = machine.inventory
    if not (before and before.boot and now.boot and machine.seen_at) or before.boot == now.boot:
        return
    its_command = select(Task.id).where(Task.environment_id == Environment.id)
    for allocation in allocations.of_any_time(
        session,
        *(Start.machine_id == machine.id, Start.id == Environment.start_id, *allocations.AT_WORK),
        *(col(Start.ran_at).is_not(None), Environment.owner_id != NOBODY),
        or_(col(Start.ended_at).is_(None), col(Start.ended_at) > machine.seen_at - _SHUTDOWN),
        ~its_command.where(
            or_(col(Task.ended_at).is_(None), col(Task.ended_at) >= Start.created_at)
        ).exists(),
    ):
        allocation.start.comes_back = True


def start_after_reboots(lab: Lab, session: Session) -> None:
    is_due = (col(Start.comes_back) == true(), col(Start.ended_at).is_not(None))
    for allocation in allocations.of_any_time(session, *is_due):
        machine = session.get_one(Machine, allocation.start.machine_id)
        environment = allocation.environment
        if machine_states.state_of(lab, machine) != "online" and not machine.retired_at:
            continue
        vms = machine.surroundings and machine.surroundings.vms
        if environment.spec.kind == "vm" and vms and vms.problem:
            continue  # libvirt may take longer to come up than Docker.
        allocation.start.comes_back = False
        is_as_it_was = environment.start_id == allocation.start.id and not (
            environment.delete_asked_at or session.get(QueueEntry, environment.id)
        )
        if is_as_it_was and account_status.is_active(lab, allocation.owner):
            _start_after_reboot(lab, session, allocation, machine)


def start_after_resize(lab: Lab, session: Session, ended: Start, spec: Spec) -> None:
    """Call this as the old lease is freed. If the new size has gone, the old one is tried."""
    environment = session.get_one(Environment, ended.environment_id)
    owner = session.get_one(Person, environment.owner_id)
    lease = session.get_one(Lease, ended.lease_id)
    allocation, name = Allocation(environment, owner, ended, lease), environment.name
    ended.stopped_for = f"It was stopped to restart with {size_of(spec)}."
    if not account_status.is_active(lab, owner) or restart(lab, session, allocation, spec):
        return
    outcome = f"It stays stopped. Start it again: labyard start {name}"
    if restart(lab, session, allocation, environment.spec):
        outcome = "It starts again at its old size."
    text = f'The capacity for {size_of(spec)} was taken while "{name}" stopped. {outcome}'
    notify(lab, session, owner, "failed", f'Environment "{name}" was not resized', text)


def request_after(
    lab: Lab, session: Session, allocation: Allocation, spec: Spec
) -> PlacementRequest:
    """The request for the next start, for what is left of the duration."""
    duration = time_left(lab, allocation.lease)
    return request_for_spec(lab, session, allocation.owner, spec, duration, allocation.environment)


def restart(lab: Lab, session: Session, ended: Allocation, spec: Spec) -> bool:
    plan = planning.plan(planning.state(lab, session), request_after(lab, session, ended, spec))
    if plan.starts_at_once:
        apply(lab, session, plan)
    return plan.starts_at_once


def _start_after_reboot(
    lab: Lab, session: Session, allocation: Allocation, machine: Machine
) -> None:
    text = (
        f'Machine "{machine.name}" has restarted, which ended the programs in "{allocation.name}".'
    )
    if restart(lab, session, allocation, allocation.environment.spec):
        audit.record(lab, session, THE_PORTAL, "environment.start", allocation.full_name, text)
        text += " It starts again with its files."
    else:
        text += f" Its files are kept, and it does not fit now: labyard start {allocation.name}"
    allocation.notify(lab, session, "machine-restarted", "was ended by a restart", text)
