"""Restores an environment to a snapshot.

The environment stops, its disk is kept as a snapshot, and its machine makes a second disk. Only
the report that this is whole replaces the old disk, so a failure at any point changes nothing.
"""

from sqlmodel import Session, col, select

from backend.protocol.snapshots import JobReport
from backend.services.accounts.person_records import zone_of
from backend.services.accounts.transactions import write_transaction
from backend.services.catalog import snapshot_records
from backend.services.catalog.snapshot_store import repositories
from backend.services.core import THE_PORTAL, Actor, Conflict, Lab, audit, topics
from backend.services.fleet import allocations, disk_copies, restores
from backend.services.scheduler import stops
from backend.services.scheduler.apply import point_starts_at
from backend.services.workloads.environments.records import Record
from backend.services.workloads.snapshots import manage, view
from backend.services.workloads.snapshots.view import RestoreView
from backend.store.tables import Disk, Environment, Person, Restore, Snapshot, SnapshotKind


def restore(
    lab: Lab, actor: Actor, name: str, snapshot: str, owner: str | None = None
) -> RestoreView:
    """Asking again for the restore that is under way changes nothing."""
    with write_transaction(lab, actor) as session:
        record = manage.managed(lab, session, actor, name, owner, "restore snapshots")
        environment = record.environment
        wanted = snapshot_records.must_be_ready(view.find(session, record, snapshot))
        if current := restores.under_way(session, environment):
            if current.snapshot_id == wanted.id:
                return view.restore_view_of(session, record, current)
            raise Conflict(
                f'Environment "{record.name}" is being restored to "{current.snapshot_name}". '
                f"Wait for that, or cancel it: labyard snapshots cancel {record.name}",
                "restoring",
            )
        if environment.snapshot_id:
            _must_be_at_rest(record)
        else:
            snapshot_records.machine_for_a_job(lab, session, environment)
        record.notify_owner(lab, session, actor, "restored", f'The snapshot is "{wanted.name}".')
        stops.stop(lab, session, environment, f'It was stopped to restore "{wanted.name}".')
        begun = begin(lab, session, environment, wanted)
        if environment.snapshot_id:  # It has no disk, so its next start simply uses this one.
            environment.snapshot_id, wanted.confirmed_at = wanted.id, lab.now()
            restores.end(lab, session, begun)
        else:
            advance(lab, session, begun)
        record.log_change(lab, session, actor, "restore", wanted.name)
        return view.restore_view_of(session, record, begun)


def cancel(lab: Lab, actor: Actor, name: str, owner: str | None = None) -> RestoreView:
    with write_transaction(lab, actor) as session:
        record = manage.managed(lab, session, actor, name, owner, "cancel restores")
        if not (current := restores.under_way(session, record.environment)):
            raise Conflict(f'Environment "{record.name}" is not being restored.', "not_restoring")
        restores.end(lab, session, current, "It was cancelled.")
        record.log_change(lab, session, actor, "restore-cancel", current.snapshot_name)
        return view.restore_view_of(session, record, current)


def begin(lab: Lab, session: Session, environment: Environment, snapshot: Snapshot) -> Restore:
    repositories.begin_use(session, snapshot.repository_id)
    if earlier := session.get(Restore, environment.id):
        session.delete(earlier)
        session.flush()
    begun = Restore(
        environment_id=environment.id,
        snapshot_id=snapshot.id,
        snapshot_name=snapshot.name,
        created_at=lab.now(),
    )
    session.add(begun)
    return begun


def order_disk(lab: Lab, session: Session, current: Restore, old: Disk, machine_id: str) -> None:
    environment = session.get_one(Environment, current.environment_id)
    disk = Disk(
        environment_id=environment.id,
        machine_id=machine_id,
        size_bytes=max(old.size_bytes, environment.spec.disk_bytes),
        created_at=lab.now(),
        copy_of=old.id,
        snapshot_id=current.snapshot_id,
    )
    session.add(disk)
    disk_copies.announce_both(session, disk)
    current.disk_id = disk.id
    _show(session, current, environment, f'Making a disk from "{current.snapshot_name}"')


def advance_all(lab: Lab, session: Session) -> None:
    for current in session.exec(select(Restore).where(col(Restore.ended_at).is_(None))).all():
        advance(lab, session, current)


def record_job(lab: Lab, session: Session, disk: Disk, job: JobReport) -> None:
    environment = session.get_one(Environment, disk.environment_id)
    if not (current := restores.under_way(session, environment)):
        return
    advance(lab, session, current)
    if current.ended_at or current.disk_id != disk.id:
        return
    if job.problem:
        restores.fail(lab, session, current, job.problem)
    elif job.is_done:
        _finish(lab, session, current, environment, disk)
    elif job.step:
        _show(session, current, environment, job.step)


def advance(lab: Lab, session: Session, current: Restore) -> None:
    """Take the next step if it is due, or end a restore that can no longer succeed."""
    environment = session.get_one(Environment, current.environment_id)
    new = session.get_one(Disk, current.disk_id) if current.disk_id else None
    old = disk_copies.disk_of(session, environment)
    if environment.delete_asked_at:
        restores.end(lab, session, current, "The environment was deleted.")
    elif new and (new.delete_asked_at or not new.snapshot_id):
        restores.fail(lab, session, current, "The new disk was given up.")
    elif environment.snapshot_id:
        return  # Its machine has died, so there is no old disk to keep.
    elif allocations.of(session, environment):
        _show(session, current, environment, "Stopping the environment")
    elif not old:
        restores.fail(lab, session, current, "Its disk is gone.")
    elif _is_backed_up(lab, session, current, environment) and not (new and new.copy_of == old.id):
        if new:  # The old disk has moved off a machine that is being retired.
            disk_copies.drop(session, new, lab.now())
        order_disk(lab, session, current, old, old.machine_id)


def _is_backed_up(lab: Lab, session: Session, current: Restore, environment: Environment) -> bool:
    if not current.backup_id:
        zone = zone_of(lab, session.get_one(Person, environment.owner_id))
        name = f"before-restore-{lab.now().astimezone(zone):%Y-%m-%d-%H%M}"
        try:
            kind = SnapshotKind.BEFORE_RESTORE
            current.backup_id = snapshot_records.order(lab, session, environment, kind, name).id
        except Conflict as refusal:
            restores.fail(lab, session, current, refusal.detail)
            return False
        _show(session, current, environment, "Saving the current files")
    backup = session.get(Snapshot, current.backup_id)
    if not backup or backup.problem:
        why = backup.problem if backup else "Their snapshot was deleted."
        problem = (
            f"Its current files could not be saved first. {why} To use the snapshot without "
            f"saving them: labyard create NEW --from {environment.name}@{current.snapshot_name}."
        )
        restores.fail(lab, session, current, problem)
    return bool(backup and backup.contents)


def _finish(
    lab: Lab, session: Session, current: Restore, environment: Environment, disk: Disk
) -> None:
    now = lab.now()
    if copy := disk_copies.copy_of(session, environment):
        disk_copies.drop(session, copy, now)
    disk.made_at = disk.made_at or now
    disk.size_bytes = max(disk.size_bytes, environment.spec.disk_bytes)
    disk_copies.take_over(session, disk, now)
    point_starts_at(session, disk)
    environment.snapshot_id = None
    session.get_one(Snapshot, current.snapshot_id).confirmed_at = now
    restores.end(lab, session, current)
    subject = f"{session.get_one(Person, environment.owner_id).name}/{environment.name}"
    audit.record(lab, session, THE_PORTAL, "environment.restored", subject, current.snapshot_name)


def _must_be_at_rest(record: Record) -> None:
    if record.environment.delete_asked_at:
        raise Conflict(f'Environment "{record.name}" is being deleted.', "being_deleted")
    if record.allocation:
        raise Conflict(
            f'Environment "{record.name}" is starting. Restore it once it runs or has stopped.',
            "busy",
        )


def _show(session: Session, current: Restore, environment: Environment, step: str) -> None:
    if current.step != step:
        current.step = step
        topics.announce(session, topics.environments(environment.owner_id))
