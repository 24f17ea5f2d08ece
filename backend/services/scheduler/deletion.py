"""Deletes an environment: to the trash once it has stopped, or for good once its disks are gone.

| `delete_asked_at` | `deleted_at` | `purge_at` | the environment |
|---|---|---|---|
| set | | set | is stopping, and then goes to the trash |
| set | set | set | is in the trash. Its name is free, and its disk and host key are kept |
| set | | | is being purged. Its name is free once its disks are gone |
| set | set | | is purged. The row stays, as history for its starts and leases |
"""

from collections.abc import Sequence
from datetime import datetime

from sqlmodel import Session, col, delete, select

from backend.services.accounts.notifications import notify
from backend.services.catalog import snapshot_records
from backend.services.core import Lab, topics
from backend.services.fleet import cluster_members
from backend.services.scheduler import stops
from backend.store.tables import (
    BootLog,
    Disk,
    Environment,
    Person,
    PortShare,
    ProjectSetup,
    Reservation,
    Share,
    Snapshot,
    Start,
    Task,
)


def begin_deletion(
    lab: Lab, session: Session, environment: Environment, purge: bool = False
) -> None:
    """Stop it, and end all access to it. A second call changes nothing, except to purge it."""
    now = lab.now()
    if not environment.delete_asked_at:
        environment.delete_asked_at = now
        environment.purge_at = now + lab.settings.environments.trash_retention
    stops.stop(lab, session, environment)
    _end_shares(session, environment)
    _leave_reservations(lab, session, environment)
    if purge:
        purge_disks(session, [environment], now)
    finish_deletion(session, environment, now)


def finish_deletion(session: Session, environment: Environment, now: datetime) -> None:
    """Call this whenever one of its starts has ended, or one of its disks is gone."""
    if not environment.delete_asked_at:
        return
    if environment.purge_at:
        starts = select(Start.id).where(Start.environment_id == environment.id)
        if session.exec(starts.where(col(Start.ended_at).is_(None))).first():
            return
        if not _may_hold_work(session, environment):
            purge_disks(session, [environment], now)
        elif not environment.deleted_at:
            # Its time in the trash begins now, however long its machine took to stop it.
            environment.purge_at += now - environment.delete_asked_at
    if not environment.purge_at:
        if _disks_left(session, [environment]):
            return
        environment.host_key = ""
        for table in (BootLog, ProjectSetup):
            session.exec(delete(table).where(col(table.environment_id) == environment.id))
    if not environment.deleted_at:
        environment.deleted_at = now
        announce_disks(session, environment)
    cluster_members.leave(session, environment, now)


def purge_disks(session: Session, environments: Sequence[Environment], now: datetime) -> None:
    """Order the removal of every disk and snapshot of these deleted environments."""
    for environment in environments:
        environment.purge_at = environment.snapshot_id = None
    snapshot_records.delete_all_of(session, [environment.id for environment in environments], now)
    disks = _disks_left(session, environments)
    for disk in disks:
        disk.delete_asked_at = disk.delete_asked_at or now
    machines = {topics.machine(disk.machine_id) for disk in disks}
    owners = {topics.environments(environment.owner_id) for environment in environments}
    topics.announce(session, *machines, *owners)


def announce_disks(session: Session, environment: Environment) -> None:
    """Call this when it enters or leaves the trash, which changes its machines' free space."""
    topics.announce(
        session, *(topics.machine(d.machine_id) for d in _disks_left(session, [environment]))
    )


def _may_hold_work(session: Session, environment: Environment) -> bool:
    """Nobody can enter before a start is reported as running, but a command may begin sooner."""
    has_a_disk = not all(disk.delete_asked_at for disk in _disks_left(session, [environment]))
    if not (has_a_disk or environment.snapshot_id):  # After a machine's death it may have no disk.
        return False
    starts = select(Start.id).where(Start.environment_id == environment.id)
    if session.exec(starts.where(col(Start.ran_at).is_not(None)).limit(1)).first():
        return True
    commands = session.exec(select(Task).where(Task.environment_id == environment.id))
    # Only its machine can say that a command never began, which it does with an outcome.
    return any(command.began_at or not command.outcome for command in commands)


def _end_shares(session: Session, environment: Environment) -> None:
    for share in session.exec(select(Share).where(Share.environment_id == environment.id)).all():
        session.delete(share)
        topics.announce(session, topics.access(share.person_id))
    session.exec(delete(PortShare).where(col(PortShare.environment_id) == environment.id))
    snapshot_records.end_shares(session, Snapshot.environment_id == environment.id)


def _leave_reservations(lab: Lab, session: Session, environment: Environment) -> None:
    """A reservation that was to start it stays, unless it was booked with a cluster."""
    naming = select(Reservation).where(Reservation.environment_id == environment.id)
    for reservation in session.exec(naming).all():
        reservation.environment_id, reservation.made_environment = None, False
        if reservation.ended_at or reservation.batch:
            continue
        reservation.deleted_environment_id = environment.id
        owner, name = session.get_one(Person, reservation.owner_id), reservation.name
        subject = f'Reservation "{name}" has no environment to start'
        text = (
            f'Environment "{environment.name}" was deleted, so your reservation "{name}" will not '
            "start it. The reservation still holds its resources, and nobody else can book them. "
            f"If you no longer need it: labyard reservations cancel {name}"
        )
        notify(lab, session, owner, "reservation-left", subject, text)


def _disks_left(session: Session, environments: Sequence[Environment]) -> list[Disk]:
    ids = [environment.id for environment in environments]
    disks = select(Disk).where(col(Disk.environment_id).in_(ids))
    return list(session.exec(disks.where(col(Disk.deleted_at).is_(None))))
