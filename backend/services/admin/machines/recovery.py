"""Brings a dead machine's environments back on other machines, from their last snapshots.

Nothing on the dead machine is ever deleted for this. Its disks are left behind, and
`returned_disks` gives them back to their owners if it reports again.
"""

from dataclasses import dataclass
from datetime import timedelta

from sqlmodel import Session, col, or_, select, update

from backend.protocol.quantities import show_duration
from backend.services.accounts import account_status
from backend.services.accounts.notifications import notify, when
from backend.services.accounts.transactions import write_transaction
from backend.services.admin.machines.impact import Affected, Impact
from backend.services.catalog import snapshot_records
from backend.services.core import THE_PORTAL, Actor, Conflict, Lab, audit, topics
from backend.services.fleet import (
    allocations,
    attached_commands,
    capacity,
    disk_copies,
    machine_states,
    restores,
)
from backend.services.fleet.allocations import Allocation
from backend.services.fleet.disk_copies import IS_ORIGINAL, IS_RESTORING
from backend.services.fleet.machine_records import named
from backend.services.scheduler import restarts, stops
from backend.services.scheduler.apply import point_starts_at
from backend.services.scheduler.deletion import finish_deletion
from backend.services.workloads import moves
from backend.services.workloads.runs import endings
from backend.services.workloads.snapshots import restoring
from backend.store.tables import (
    NOBODY,
    Disk,
    Environment,
    Machine,
    Person,
    QueueEntry,
    Snapshot,
    Start,
)


@dataclass(frozen=True)
class _Case:
    """An environment whose disk is on the dead machine, or was being made there."""

    environment: Environment
    owner: Person
    disk: Disk
    copy: Disk | None
    """A whole copy on another machine, which is never out of date."""
    snapshot: Snapshot | None
    is_current: bool
    """The snapshot has all that the disk had."""


def preview(lab: Lab, actor: Actor, name: str) -> Impact:
    """What `recover` would do, and to whom. Nothing changes."""
    actor.must_be_admin("recover machines")
    with lab.database.read() as session:
        machine = _dead_machine(lab, session, name)
        cases = _cases(session, machine)
        return Impact(machine=machine.name, affected=[_affected(lab, case) for case in cases])


def recover(lab: Lab, actor: Actor, name: str) -> Impact:
    """An environment without a snapshot stays on the machine. Asking again does no harm."""
    actor.must_be_admin("recover machines")
    with write_transaction(lab, actor) as session:
        machine, affected = _dead_machine(lab, session, name), []
        for case in _cases(session, machine):
            affected.append(_affected(lab, case))
            if case.copy or case.snapshot:
                _bring_back(lab, session, machine, case)
            else:
                _tell_of_no_snapshot(lab, session, machine, case)
        audit.record(lab, session, actor, "machine.recover", machine.name)
        return Impact(machine=machine.name, affected=affected)


def recover_all(lab: Lab, session: Session, machine: Machine) -> None:
    for case in _cases(session, machine):
        if case.copy or case.snapshot:
            _bring_back(lab, session, machine, case)


def recoverable(lab: Lab, session: Session, machine: Machine) -> dict[str, Affected]:
    """Return the effect on each environment that can be brought back, by its id."""
    cases = (case for case in _cases(session, machine) if case.copy or case.snapshot)
    return {case.environment.id: _affected(lab, case) for case in cases}


def _dead_machine(lab: Lab, session: Session, name: str) -> Machine:
    machine = named(session, name)
    if machine_states.is_reporting(lab, session, machine.id):
        raise Conflict(
            f'Machine "{machine.name}" is online, so its disks can move with all their files. To '
            f"empty it: labyard admin retire {machine.name}",
            "still_there",
        )
    return machine


def _cases(session: Session, machine: Machine) -> list[_Case]:
    """Those that were running come first, so that they get the space on other machines."""
    has_no_disk = col(Environment.snapshot_id).is_not(None)
    here = (
        select(Environment, Person, Disk, Start)
        .select_from(Disk)
        .join(Environment, col(Environment.id) == Disk.environment_id)
        .join(Person, col(Person.id) == Environment.owner_id)
        .join(Start, col(Start.id) == Environment.start_id)
        .where(Disk.machine_id == machine.id, Person.id != NOBODY)
    )
    originals = here.where(*IS_ORIGINAL, or_(has_no_disk, col(Disk.made_at).is_not(None)))
    cases = []
    rows = [*session.exec(originals), *session.exec(here.where(*IS_RESTORING, has_no_disk))]
    rows.sort(key=lambda row: (bool(row[3].ended_at), bool(row[0].deleted_at), row[0].created_at))
    for environment, owner, disk, start in rows:
        copy = disk_copies.copy_of(session, environment)
        if environment.snapshot_id:
            snapshot, is_current = session.get(Snapshot, environment.snapshot_id), True
        else:
            snapshot = snapshot_records.latest(session, environment.id)
            is_current = bool(snapshot and snapshot_records.is_current(snapshot, start))
        copy = copy if copy and copy.made_at else None
        snapshot = snapshot if snapshot and snapshot.contents else None
        cases.append(_Case(environment, owner, disk, copy, snapshot, is_current))
    return cases


def _affected(lab: Lab, case: _Case) -> Affected:
    if case.copy:
        effect = "It is kept, since its disk has been copied to another machine."
    elif not case.snapshot:
        effect = "It has no snapshot, so it cannot be recovered. It waits for the machine."
    else:
        place = "stays in the trash, as" if case.environment.delete_asked_at else "comes back from"
        loss = "Nothing is lost." if case.is_current else "It lacks all later changes."
        effect = f"It {place} its snapshot of {_age(lab, case.snapshot)} ago. {loss}"
    return Affected(
        owner=case.owner.name,
        name=case.environment.name,
        what="environment",
        is_promised=not (case.copy or (case.snapshot and case.is_current)),
        effect=effect,
    )


def _age(lab: Lab, snapshot: Snapshot) -> str:
    age = lab.now() - (snapshot.confirmed_at or snapshot.created_at)
    unit = timedelta(hours=1) if age >= timedelta(days=1) else timedelta(minutes=1)
    return show_duration(max(1, -(-age // unit)) * unit)


def _bring_back(lab: Lab, session: Session, machine: Machine, case: _Case) -> None:
    environment, why = case.environment, f'machine "{machine.name}" has failed'
    problem = f'Its machine, "{machine.name}", has failed.'
    for order in snapshot_records.unfinished(session, environment.id):
        snapshot_records.finish(session, order, lab.now(), problem)
    if (restore := restores.under_way(session, environment)) and environment.snapshot_id:
        restores.end(lab, session, restore, problem)
    elif restore:
        restores.fail(lab, session, restore, problem)
    if case.copy:
        moves.complete_move(lab, session, environment, case.copy, why)
        return
    assert case.snapshot
    interrupted = _end_start(lab, session, machine, environment)
    if environment.delete_asked_at and not environment.purge_at:
        return  # It was a run's, and nothing of it was to be kept.
    marker = _leave_behind(lab, session, case)
    finish_deletion(session, environment, lab.now())
    topics.announce(session, topics.CAPACITY, topics.environments(case.owner.id))
    may_start = interrupted and account_status.is_active(lab, case.owner)
    if interrupted and may_start and restarts.restart(lab, session, interrupted, environment.spec):
        outcome = "It is starting again."
    elif session.get(QueueEntry, environment.id):
        outcome = "It keeps its place in the queue."
    else:
        outcome = f"It is stopped. To start it: labyard start {environment.name}"
        if not (environment.delete_asked_at or allocations.of(session, environment)):
            _make_disk(lab, session, machine, case, marker)
    _tell_owner(lab, session, machine, case, outcome)


def _end_start(
    lab: Lab, session: Session, machine: Machine, environment: Environment
) -> Allocation | None:
    """Return the start if it should be made again. A command is never run a second time."""
    if not (allocation := allocations.of(session, environment)):
        return None
    start, reason = allocation.start, f'Its machine, "{machine.name}", has failed.'
    is_wanted = not (allocation.is_stopping or attached_commands.of(session, environment.id))
    if start.machine_id == machine.id and not start.is_held_back:
        stops.record_loss(lab, session, start)
        allocation.announce(session)
        endings.end_with_start(lab, session, start)
        stops.order_stop(session, start, reason)
    else:  # It waits for its turn, or for its disk to be copied from the dead machine.
        stops.stop(lab, session, environment, reason)
    return allocation if is_wanted and start.ended_at else None


def _leave_behind(lab: Lab, session: Session, case: _Case) -> Disk:
    """Return a deleted disk that takes the old one's place, so that nothing can delete that."""
    assert case.snapshot
    environment, disk, now = case.environment, case.disk, lab.now()
    if copy := disk_copies.copy_of(session, environment):
        disk_copies.drop(session, copy, now)
    marker = Disk(
        environment_id=environment.id,
        machine_id=disk.machine_id,
        size_bytes=disk.size_bytes,
        created_at=now,
        delete_asked_at=now,
        deleted_at=now,
    )
    session.add(marker)
    if disk.made_at and not disk.copy_of:
        disk.is_left_behind, disk.deleted_at = True, now
        disk.snapshot_id = case.snapshot.id if case.is_current else None
    disk.delete_asked_at = disk.delete_asked_at or now
    session.flush()
    point_starts_at(session, marker, col(Start.disk_id) == disk.id)
    session.exec(update(Disk).where(col(Disk.copy_of) == disk.id).values(copy_of=marker.id))
    wanted = {"machine": None, "architecture": case.snapshot.architecture}
    hardware = environment.spec.hardware.model_copy(update=wanted)
    environment.spec = environment.spec.model_copy(update={"hardware": hardware})
    environment.snapshot_id = case.snapshot.id
    topics.announce(session, topics.machine(disk.machine_id))
    return marker


def _make_disk(lab: Lab, session: Session, source: Machine, case: _Case, marker: Disk) -> None:
    """If no machine has space now, the environment's next start makes the disk."""
    assert case.snapshot
    able = [machine for machine in capacity.machines(lab, session) if machine.takes_snapshots]
    if target := moves.target_for(able, case.environment.spec, marker, source, None):
        restore = restoring.begin(lab, session, case.environment, case.snapshot)
        restoring.order_disk(lab, session, restore, marker, target.id)


def _tell_owner(lab: Lab, session: Session, machine: Machine, case: _Case, outcome: str) -> None:
    assert case.snapshot
    name, snapshot = case.environment.name, case.snapshot
    taken = when(lab, case.owner, snapshot.confirmed_at or snapshot.created_at)
    detail = f'Machine "{machine.name}" has failed. The snapshot is "{snapshot.name}".'
    audit.record(
        lab, session, THE_PORTAL, "environment.recover", f"{case.owner.name}/{name}", detail
    )
    if case.environment.delete_asked_at:
        return
    loss = "It had not run since then, so no files are lost."
    if not case.is_current:
        loss = (
            f'Changes to its disk after that time are missing. If "{machine.name}" comes back, '
            "you get them in a second environment."
        )
    text = (
        f'Machine "{machine.name}" has failed, so "{name}" is recovered from its snapshot '
        f'"{snapshot.name}". That has its files as of {taken}, which is {_age(lab, snapshot)} '
        f"ago. {loss} {outcome}"
    )
    notify(
        lab,
        session,
        case.owner,
        "recovered",
        f'Environment "{name}" is recovered from a snapshot',
        text,
    )


def _tell_of_no_snapshot(lab: Lab, session: Session, machine: Machine, case: _Case) -> None:
    if case.environment.delete_asked_at:
        return
    name = case.environment.name
    text = (
        f'Machine "{machine.name}" has failed, and "{name}" has no snapshot, so it cannot be '
        f'recovered. Its files are only on "{machine.name}". Ask an admin whether that machine '
        "can be repaired."
    )
    subject, once = f'Environment "{name}" cannot be recovered', f"{case.disk.id}:{machine.seen_at}"
    notify(lab, session, case.owner, "not-recovered", subject, text, once=once)
