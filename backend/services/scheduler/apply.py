"""Writes plans: leases, starts, and the disks or copies that they need."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from sqlmodel import Session, col, select, update

from backend.allocator import filters, model
from backend.allocator.preemption import can_begin
from backend.protocol.messages import Owner
from backend.protocol.quantities import from_seconds, show_size
from backend.protocol.spec import Spec
from backend.services.catalog.dataset_access import owner_for
from backend.services.catalog.quota_rules import Quotas
from backend.services.catalog.secret_records import startup_for
from backend.services.core import Lab, topics
from backend.services.fleet import capacity, disk_copies, restores
from backend.services.fleet.allocations import Allocation
from backend.services.scheduler import extension, loan_recall, preemption, stops
from backend.services.scheduler.placement_requests import PlacementRequest, is_saved
from backend.services.scheduler.planning import Plan
from backend.store.columns import new_id
from backend.store.tables import Cluster, Disk, Environment, Lease, Machine, Reservation, Start


def apply(lab: Lab, session: Session, *plans: Plan, is_unattended: bool = False) -> None:
    """Give each plan its leases, and order its starts. If one of a gang must wait, all do.

    With `is_unattended`, the owner is not watching, and is told how the start went.
    """
    # All leases are written first, so that no guarantee grows into another of these plans.
    recorded = [_record(lab, session, plan, is_unattended) for plan in plans]
    for plan, gang in zip(plans, recorded, strict=True):
        # Reservations may be empty enough for each member, but not for all of them.
        must_check = len(gang) > 1 and any(member.lease.draws_on for member in gang)
        if not plan.must_wait and (not must_check or can_all_begin(lab, session, gang)):
            for allocation in gang:
                _order(lab, session, allocation, min(lab.now(), allocation.lease.starts_at))
    for plan, gang in zip(plans, recorded, strict=True):
        for machine in {placed.machine.id: placed.machine for placed in plan.placements}.values():
            if machine.has_loans:
                loan_recall.recall_on(lab, session, machine.id)
            if gang[0].start.is_held_back or preemption.is_possible(lab, machine):
                preemption.on(lab, session, machine.id)


def can_all_begin(lab: Lab, session: Session, pending: Sequence[Allocation]) -> bool:
    ids = {allocation.start.machine_id for allocation in pending}
    machines = {machine.id: machine for machine in capacity.machines(lab, session, ids=ids)}
    for allocation in pending:
        machine = machines[allocation.start.machine_id]
        own = capacity.lease_on(machine, allocation.lease.id)
        if not can_begin(machine, own, lab.now(), lab.settings.leases.time_to_clear):
            return False
        leases = (replace(own, in_use=True) if lease is own else lease for lease in machine.leases)
        machines[machine.id] = replace(machine, leases=tuple(leases))
    return True


def begin(lab: Lab, session: Session, pending: Allocation) -> None:
    """Order a start that has waited. Its duration counts from now, however long that was."""
    lease, now = pending.lease, lab.now()
    if not lease.draws_on:
        length = from_seconds(lease.duration_seconds) or lab.settings.environments.default_duration
        longest = min(length, Quotas(lab, session).of(pending.owner).longest)
        lease.starts_at = now
        lease.guaranteed_until = max(now, min(lease.guaranteed_until, now + longest))
    _order(lab, session, pending, now)
    loan_recall.recall_on(lab, session, lease.machine_id)


def add_start(
    session: Session,
    environment: Environment,
    disk: Disk,
    held: model.Lease,
    owner: Owner,
    placement: str,
    now: datetime,
    **fields: Any,
) -> tuple[Start, Lease]:
    """Add a start and its lease, on the machine of this disk. The caller announces them."""
    lease = Lease(
        machine_id=disk.machine_id,
        person_id=environment.owner_id,
        cpu_millis=held.cpu_millis,
        memory_bytes=held.memory_bytes,
        cards=list(held.cards),
        card_millis=held.card_millis,
        starts_at=held.starts_at,
        guaranteed_until=held.guaranteed_until,
        booked_at=now,
        draws_on=held.draws_on,
        own_until=held.starts_at if held.draws_on else None,
    )
    start = Start(
        environment_id=environment.id,
        machine_id=disk.machine_id,
        lease_id=lease.id,
        disk_id=disk.id,
        owner=owner,
        startup=startup_for(session, environment),
        placement=placement,
        created_at=now,
        began_at=now,
        **fields,
    )
    environment.start_id = start.id
    session.add_all([disk, lease, start])
    return start, lease


def point_starts_at(session: Session, disk: Disk, *conditions: Any) -> None:
    """An environment finds its disk through its starts, also after a move without a start."""
    starts = update(Start).where(col(Start.environment_id) == disk.environment_id, *conditions)
    session.exec(starts.values(disk_id=disk.id))


def tied_to(cluster: Cluster, spec: Spec, machine: model.Machine) -> Spec:
    """Let a member that moves, or is added later, run what was built on this machine."""
    if not cluster.same_cpu_level:
        return spec
    level = filters.cpu_level(machine.cpu_flags) or None
    wanted = {"architecture": machine.architecture, "cpu_level": level}
    return spec.model_copy(update={"hardware": spec.hardware.model_copy(update=wanted)})


def _record(lab: Lab, session: Session, plan: Plan, is_unattended: bool) -> list[Allocation]:
    """Write a plan's starts as pending."""
    request, batch, gang = plan.request, new_id(), []
    members = zip(request.environments, request.gang.requests, plan.placements, strict=True)
    for environment, asked, placed in members:
        if is_saved(environment):
            stops.leave_queue(session, environment)
        if placed.lease.draws_on and not is_unattended:
            booked = session.get_one(Lease, placed.lease.draws_on)
            booked.used_at = booked.used_at or lab.now()
        environment.spec = asked.spec
        gang.append(allocation := _allocate(lab, session, request, environment, placed))
        if cluster := request.cluster:
            # The owner is told about the cluster, and not about each member.
            allocation.start.batch = batch
            allocation.start.tells_of_batch = is_unattended or plan.must_wait
            environment.spec = tied_to(cluster, environment.spec, placed.machine)
            cluster.spec = tied_to(cluster, cluster.spec, plan.placements[0].machine)
        else:
            allocation.start.is_unattended = is_unattended or plan.must_wait
        allocation.announce(session)
    return gang


def _allocate(
    lab: Lab,
    session: Session,
    request: PlacementRequest,
    environment: Environment,
    placed: model.Placement,
) -> Allocation:
    now, machine_id, reason, warning = lab.now(), placed.machine.id, placed.reason, ""
    old = None
    if environment.start_id:
        restores.cancel_for_a_start(lab, session, environment)
        old = disk_copies.disk_of(session, environment)
    if old:
        disk = disk_copies.provide(session, old, machine_id, environment.spec.move_scratch, now)
    else:
        warning = _shrink_default_disk(session, environment, placed)
        about_cpu = disk_copies.cpu_warning_for_image(session, environment, machine_id)
        warning = f"{warning} {about_cpu}".strip()
        there: dict[str, Any] = {"environment_id": environment.id, "machine_id": machine_id}
        disk = Disk(**there, size_bytes=environment.spec.disk_bytes, created_at=now)
    if disk is not old:
        _release_reserved_disk_space(session, environment, placed)
    if old and disk is not old:
        left, reached = (session.get_one(Machine, key) for key in (old.machine_id, machine_id))
        without = "" if disk.has_scratch else ", without /scratch"
        reason = f'It was moved from "{left.name}"{without}. {reason}'
        warning = disk_copies.cpu_warning(left, reached)
    owner = owner_for(lab, session, request.owner, environment.spec, machine_id)
    start, lease = add_start(session, environment, disk, placed.lease, owner, reason, now)
    start.warning, start.space_bytes = warning, placed.disk_bytes
    start.is_held_back, start.expected_at = True, max(now, lease.starts_at)
    lease.duration_seconds = request.duration_seconds
    return Allocation(environment, request.owner, start, lease)


def _shrink_default_disk(
    session: Session, environment: Environment, placed: model.Placement
) -> str:
    """Give a new disk the size that its machine has space for. Return a warning, if any."""
    if placed.disk_bytes >= (usual := environment.spec.disk_bytes):
        return ""
    reservations = select(Reservation).where(Reservation.environment_id == environment.id)
    for row in (environment, *(session.exec(reservations) if is_saved(environment) else ())):
        row.spec = row.spec.model_copy(update={"disk_bytes": placed.disk_bytes})
    return (
        f"Its disk has {show_size(placed.disk_bytes)} and not the usual {show_size(usual)}, "
        f'because "{placed.machine.name}" has little free disk space. If you need more, ask for a '
        "disk size."
    )


def _release_reserved_disk_space(
    session: Session, environment: Environment, placed: model.Placement
) -> None:
    """The disk now takes the space that reservations were holding for it."""
    holding = [session.get_one(Lease, placed.lease.draws_on)] if placed.lease.draws_on else []
    if is_saved(environment):
        booked = select(Lease).join(Reservation, col(Reservation.id) == Lease.reservation_id)
        holding += session.exec(booked.where(Reservation.environment_id == environment.id))
    for lease in holding:
        lease.disk_bytes = 0
        topics.announce(session, topics.machine(lease.machine_id))


def _order(lab: Lab, session: Session, allocation: Allocation, now: datetime) -> None:
    """Let the machine know of a start, and guarantee as much of its duration as possible."""
    lease = allocation.lease
    allocation.start.is_held_back, allocation.start.began_at = False, now
    allocation.announce(session)
    if lease.duration_seconds is not None:
        lease.asked_until = max(now, lease.starts_at) + timedelta(seconds=lease.duration_seconds)
    if lease.duration_seconds or not lease.draws_on:
        by_default = now + lab.settings.environments.default_duration
        extension.towards(lab, session, allocation, lease.asked_until or by_default)
