"""Makes the lab's rows say what a machine has found. Nothing here has a person's disk deleted."""

from collections import defaultdict
from datetime import datetime

from sqlmodel import Session, col, select

from backend.protocol.disk_metadata import DiskMetadata, ListedDisk
from backend.protocol.quantities import first_few
from backend.services.accounts.notifications import notify, when
from backend.services.core import Lab, topics
from backend.services.fleet import allocations
from backend.services.fleet.allocations import Allocation
from backend.services.scheduler import adoption, stops
from backend.services.scheduler.deletion import begin_deletion, finish_deletion
from backend.services.workloads.environments import records
from backend.services.workloads.runs import endings
from backend.services.workloads.trash import records as trash
from backend.store.columns import new_id
from backend.store.tables import NOBODY, Disk, Environment, Machine, Person, Snapshot, Start


def new_environment(lab: Lab, metadata: DiskMetadata, key: str) -> Environment:
    """It has no owner yet."""
    return Environment(id=key, name=metadata.name, host_key=metadata.host_key, created_at=lab.now())


def take_in(
    lab: Lab,
    session: Session,
    machine_id: str,
    found: ListedDisk,
    metadata: DiskMetadata,
    environment: Environment,
) -> None:
    """The disk becomes the environment's only one, and its latest start the environment's."""
    now, start_id = lab.now(), found.alive.start_id if found.alive else metadata.start_id
    start = session.get(Start, start_id)
    if start and start.ended_at:
        # What is alive must keep its id, even if the lab had given it up.
        start, start_id = None, start_id if found.alive else new_id()
    is_new = start is None
    for earlier in _under_way(session, environment):
        if earlier.start is not start:
            end(lab, session, earlier)
    if is_new:
        _revive(lab, session, environment, metadata)
    if is_new or found.alive:
        environment.spec, environment.host_key = metadata.spec, metadata.host_key
    if found.alive or metadata.has_run:
        environment.snapshot_id = None
    session.add(environment)
    disk = _only_disk(session, environment, machine_id, found.disk_id, now)
    allocation = adoption.adopt_start(
        lab, session, environment, disk, start_id, metadata.spec, metadata.cards
    )
    if is_new and not found.alive:
        end(lab, session, allocation)
    elif not found.alive:
        # Its machine may still hold a command's log and status, and hands them in as it stops.
        stops.order_stop(session, allocation.start, adoption.HAD_ENDED)
    if environment.owner_id == NOBODY and is_new:
        stops.order_stop(session, allocation.start, "")
        begin_deletion(lab, session, environment, purge=True)


def end(lab: Lab, session: Session, allocation: Allocation) -> None:
    adoption.record_earlier_end(lab, session, allocation)
    finish_deletion(session, allocation.environment, lab.now())
    endings.end_with_start(lab, session, allocation.start)


def forget(lab: Lab, session: Session, disk: Disk, with_environment: bool) -> None:
    """If its machine has it after all, it is a stray there."""
    environment, now = session.get_one(Environment, disk.environment_id), lab.now()
    disk.delete_asked_at, disk.deleted_at = disk.delete_asked_at or now, now
    topics.announce(session, topics.machine(disk.machine_id))
    for allocation in _under_way(session, environment):
        if with_environment or allocation.start.disk_id == disk.id:
            end(lab, session, allocation)
    if with_environment:
        _forget_others(session, environment, disk.id, now)
        begin_deletion(lab, session, environment, purge=True)
    finish_deletion(session, environment, now)


def fall_back(lab: Lab, session: Session, disk: Disk, snapshot: Snapshot) -> None:
    """The environment has lost its disk. It stays, stopped, and will start from the snapshot."""
    environment = session.get_one(Environment, disk.environment_id)
    environment.snapshot_id = environment.snapshot_id or snapshot.id
    _forget_others(session, environment, disk.id, lab.now())
    forget(lab, session, disk, with_environment=False)
    for allocation in _under_way(session, environment):
        end(lab, session, allocation)
    owner, name = session.get_one(Person, environment.owner_id), environment.name
    text = (
        f'The lab was restored from a backup, and the disk of "{name}" is no longer on its '
        "machine. Its next start makes a new disk from its snapshot of "
        f"{when(lab, owner, snapshot.confirmed_at or snapshot.created_at)}. If you no longer need "
        f"it: labyard delete {name}"
    )
    notify(
        lab,
        session,
        owner,
        "disk-restored",
        f'Environment "{name}" will start from a snapshot',
        text,
    )


def keep_trash_anew(lab: Lab, session: Session, machine_id: str) -> None:
    """Any of it may have been undeleted since the backup, so its time in the trash starts again."""
    purge_at = lab.now() + lab.settings.environments.trash_retention
    by_owner: defaultdict[str, list[trash.Entry]] = defaultdict(list)
    for entry in trash.entries(session, Machine.id == machine_id, *trash.IN_TRASH):
        entry.environment.purge_at = purge_at
        by_owner[entry.owner.id].append(entry)
    by_owner.pop(NOBODY, None)
    for entries in by_owner.values():
        entries.sort(key=lambda entry: entry.environment.is_run_disk)
        owner, machine = entries[0].owner, entries[0].machine
        names = first_few([entry.environment.name for entry in entries], 20)
        text = (
            f'The lab was restored from a backup, in which these disks on "{machine.name}" are in '
            f"your trash: {names}. If you undeleted one after the backup and did not start it, it "
            f"is in the trash again. They will be purged on {when(lab, owner, purge_at)}, or "
            "sooner if the machine needs the space. To keep one: labyard undelete NAME"
        )
        notify(lab, session, owner, "trash-restored", "Check your trash after a restore", text)


def _revive(lab: Lab, session: Session, environment: Environment, metadata: DiskMetadata) -> None:
    """It has started since the backup. If that has it in the trash, it was undeleted."""
    if environment.deleted_at:
        is_taken = records.is_name_taken(session, environment.owner_id, metadata.name)
        suffix = environment.id[: trash.ID_LENGTH]
        environment.name = f"{metadata.name[:20]}-{suffix}" if is_taken else metadata.name
        subject = f'Environment "{environment.name}" is out of the trash'
        text = (
            f'The lab was restored from a backup, in which "{environment.name}" is in your trash. '
            "It was started after the backup, so it is among your environments again, with its "
            "files."
        )
        owner = session.get_one(Person, environment.owner_id)
        notify(lab, session, owner, "trash-undeleted", subject, text)
    environment.delete_asked_at = environment.deleted_at = environment.purge_at = None
    environment.is_run_disk = False


def _under_way(session: Session, environment: Environment) -> list[Allocation]:
    its = (Start.environment_id == environment.id, col(Start.ended_at).is_(None))
    return allocations.of_any_time(session, *its)


def _forget_others(session: Session, environment: Environment, disk_id: str, now: datetime) -> None:
    others = select(Disk).where(Disk.environment_id == environment.id, Disk.id != disk_id)
    for other in session.exec(others.where(col(Disk.deleted_at).is_(None))).all():
        other.delete_asked_at, other.deleted_at = other.delete_asked_at or now, now
        topics.announce(session, topics.machine(other.machine_id))


def _only_disk(
    session: Session, environment: Environment, machine_id: str, disk_id: str, now: datetime
) -> Disk:
    _forget_others(session, environment, disk_id, now)
    disk = session.get(Disk, disk_id) or Disk(
        id=disk_id, size_bytes=environment.spec.disk_bytes, created_at=now
    )
    disk.environment_id, disk.machine_id = environment.id, machine_id
    disk.made_at = disk.made_at or now
    disk.delete_asked_at = None if environment.purge_at else environment.delete_asked_at
    disk.copy_of = disk.secret = disk.deleted_at = None
    session.add(disk)
    return disk
