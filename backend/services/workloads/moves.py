"""Copies stopped environments' disks ahead of a reservation, and off machines being retired."""

from collections import defaultdict

from sqlalchemy import bindparam
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, or_, select

from backend.allocator import filters, model
from backend.protocol.moves import CopyOrder, TransferOrder
from backend.protocol.spec import Spec
from backend.services.accounts.notifications import notify, when
from backend.services.core import THE_PORTAL, Lab, audit, topics
from backend.services.fleet import allocations, capacity, disk_copies, machine_states
from backend.services.fleet.disk_copies import IS_COPY
from backend.services.scheduler.apply import point_starts_at
from backend.services.scheduler.reservations.booking import hold_disk_space
from backend.services.scheduler.reservations.opening import MADE_READY_AHEAD
from backend.store.tables import Disk, Environment, Lease, Machine, Person, Reservation, Start

_AT_ONCE = 3

_SOURCE = aliased(Disk)

_FROM_OR_TO = (
    select(Disk, Machine, col(Environment.spec))
    .select_from(Disk)
    .join(_SOURCE, col(_SOURCE.id) == Disk.copy_of)
    .join(Machine, col(Machine.id) == _SOURCE.machine_id)
    .join(Environment, col(Environment.id) == Disk.environment_id)
    .where(*IS_COPY, col(Disk.made_at).is_(None))
    .where(or_(*(col(disk.machine_id) == bindparam("machine") for disk in (Disk, _SOURCE))))
    .order_by(Disk.id)
)


def _evacuate(lab: Lab, session: Session) -> set[str]:
    """Move stopped disks, then the trash, off retiring machines. Return the unfinished copies."""
    running = select(Start.environment_id).where(col(Start.ended_at).is_(None))
    retiring = select(Machine.id).where(Machine.is_retiring).correlate(None)
    rows = session.exec(
        select(Disk, Environment, Machine)
        .join(Environment, col(Environment.id) == Disk.environment_id)
        .join(Machine, col(Machine.id) == Disk.machine_id)
        .where(col(Disk.machine_id).in_(retiring), col(Environment.id).not_in(running))
        .where(*disk_copies.IS_ORIGINAL, col(Disk.made_at).is_not(None))
        .order_by(col(Environment.deleted_at).is_not(None), col(Environment.is_run_disk))
        .order_by(col(Disk.created_at), Disk.id)
    ).all()
    unfinished: set[str] = set()
    if not rows:
        return unfinished
    # The trash may hold thousands of disks, so there is no query for each.
    copies = disk_copies.copies_of(session, [environment.id for _, environment, _ in rows])
    sources = {source.id for _, _, source in rows}
    reporting = {key for key in sources if machine_states.is_reporting(lab, session, key)}
    machines = capacity.machines(lab, session)
    for disk, environment, source in rows:
        copy, is_heard = copies.get(environment.id), source.id in reporting
        if copy and copy.made_at and disk_copies.is_enough(copy, environment.spec.move_scratch):
            complete_move(
                lab, session, environment, copy, f'machine "{source.name}" is being retired'
            )
        elif is_heard and (copy or len(unfinished) < _AT_ONCE):
            if target := target_for(
                machines, _without_machine(environment.spec), disk, source, copy
            ):
                with_scratch = environment.spec.move_scratch
                copy = disk_copies.provide(session, disk, target.id, with_scratch, lab.now())
                unfinished.add(copy.id)
                machines = capacity.machines(lab, session)
        elif copy:
            unfinished.add(copy.id)
    return unfinished


def complete_move(
    lab: Lab, session: Session, environment: Environment, copy: Disk, why: str
) -> None:
    """Make a finished copy the environment's disk, without starting the environment."""
    target, name = session.get_one(Machine, copy.machine_id), environment.name
    disk_copies.take_over(session, copy, lab.now())
    point_starts_at(session, copy)
    environment.spec = _without_machine(environment.spec)
    owner = session.get_one(Person, environment.owner_id)
    detail = f'Its disk has moved to "{target.name}", since {why}.'
    if not environment.deleted_at:
        notify(
            lab,
            session,
            owner,
            "moved",
            f'Environment "{name}" has moved',
            f'Environment "{name}": {detail}',
        )
    audit.record(lab, session, THE_PORTAL, "environment.move", f"{owner.name}/{name}", detail)
    topics.announce(session, topics.environments(owner.id))


def _without_machine(spec: Spec) -> Spec:
    return spec.model_copy(update={"hardware": spec.hardware.model_copy(update={"machine": None})})


def target_for(
    machines: list[model.Machine], spec: Spec, disk: Disk, source: Machine, copy: Disk | None
) -> model.Machine | None:
    """Prefer the machine where the copy has begun, and then one that can run the environment."""
    any_time = model.Request(spec, disk.created_at, disk.created_at)

    def rank(machine: model.Machine) -> tuple[bool, bool, int]:
        can_run = not filters.of_hardware(spec, machine) + filters.of_resources(
            any_time, machine, machine.offered
        )
        return has_begun(machine), can_run, machine.free_disk_bytes

    def has_begun(machine: model.Machine) -> bool:
        return bool(copy and copy.machine_id == machine.id)

    candidates = (
        machine
        for machine in machines
        if not machine.unavailable and not filters.runs_the_kind(spec, machine)
        if source.inventory and machine.architecture == source.inventory.architecture
        if has_begun(machine) or machine.free_disk_bytes >= disk.size_bytes
    )
    return max(candidates, key=rank, default=None)


def advance_copies(lab: Lab, session: Session) -> None:
    """Begin the copies that are due, and drop those that are no longer needed."""
    rows = session.exec(
        select(Environment, Reservation, Lease)
        .join(Reservation, col(Reservation.environment_id) == Environment.id)
        .join(Lease, col(Lease.reservation_id) == Reservation.id)
        .where(col(Lease.released_at).is_(None), col(Environment.start_id).is_not(None))
        .order_by(col(Lease.starts_at), Lease.id)
    ).all()
    occurrences: defaultdict[str, list[tuple[Reservation, Lease]]] = defaultdict(list)
    for environment, reservation, booked in rows:
        occurrences[environment.id].append((reservation, booked))
    wanted = {_prepare(lab, session, key, booked) for key, booked in occurrences.items()}
    wanted |= _evacuate(lab, session)
    in_use = select(Start.disk_id).where(col(Start.ended_at).is_(None))
    unused = select(Disk).where(*disk_copies.IS_COPY, col(Disk.id).not_in(in_use))
    for copy in session.exec(unused).all():
        if copy.id not in wanted:
            disk_copies.drop(session, copy, lab.now())


def _prepare(
    lab: Lab, session: Session, environment_id: str, occurrences: list[tuple[Reservation, Lease]]
) -> str | None:
    """Return the id of the copy that the first occurrence will start on, if there is one."""
    environment = session.get_one(Environment, environment_id)
    if not (disk := disk_copies.disk_of(session, environment)):
        return None
    (reservation, first), ready = occurrences[0], None
    is_soon = first.starts_at <= lab.now() + MADE_READY_AHEAD and not first.note
    allocation = allocations.of(session, environment)
    is_elsewhere = allocation and allocation.start.machine_id != first.machine_id
    if is_soon and is_elsewhere and allocation and not allocation.is_stopping:
        text = (
            f'Your reservation "{reservation.name}" is on another machine than '
            f'"{allocation.name}". Stop it early enough, so that its disk is copied there before '
            f"{when(lab, allocation.owner, first.starts_at)}."
        )
        allocation.notify(lab, session, "move-coming", "has to move", text, once=first.id)
    if is_soon and not allocation and disk.made_at:
        copy = disk_copies.copy_of(session, environment)
        has_begun = copy and copy.machine_id == first.machine_id
        if has_begun or machine_states.is_reporting(lab, session, disk.machine_id):
            with_scratch = environment.spec.move_scratch
            ready = disk_copies.provide(session, disk, first.machine_id, with_scratch, lab.now()).id
    # On a machine without a copy, the first occurrence there reserves the disk space for one.
    copy = disk_copies.copy_of(session, environment)
    provided = {disk.machine_id, copy and copy.machine_id}
    for _, booked in occurrences:
        hold_disk_space(session, booked, 0 if booked.machine_id in provided else disk.size_bytes)
        provided.add(booked.machine_id)
    return ready


def desired_transfers(
    session: Session, machine_id: str
) -> tuple[list[TransferOrder], list[CopyOrder]]:
    rows = session.exec(_FROM_OR_TO, params={"machine": machine_id})
    transfers, copies = [], []
    for copy, source, spec in rows:
        both = {"secret": copy.secret, "kind": spec.kind}
        if source.id == machine_id:
            transfers.append(
                TransferOrder(**both, disk_id=copy.copy_of, with_scratch=copy.has_scratch)
            )
        else:
            endpoint = source.surroundings and source.surroundings.dock
            copies.append(CopyOrder(**both, disk_id=copy.id, source=source.name, dock=endpoint))
    return transfers, copies
