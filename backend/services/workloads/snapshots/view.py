"""Snapshots and restores as people see them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from pydantic import BaseModel
from sqlmodel import Session, col, select

from backend.protocol.spec import Kind
from backend.services.accounts import audiences
from backend.services.catalog import snapshot_records
from backend.services.core import Actor, Lab, NotFound, paging
from backend.services.core.paging import WHOLE, Page, PageRequest, sortable_time
from backend.services.fleet import disk_copies, machine_states
from backend.services.workloads.environments import cloning, records
from backend.services.workloads.environments.records import Record
from backend.store.tables import Environment, Machine, Person, Restore, Snapshot, SnapshotKind

"""Stands for the whole lab where people and groups are named."""


class SnapshotView(BaseModel):
    name: str
    environment: str
    owner: str
    reference: str
    """What the caller gives as `from` to start from it."""
    kind: SnapshotKind
    environment_kind: Kind
    state: snapshot_records.State
    detail: str
    """What the machine is doing, or why the snapshot has failed."""
    created_at: datetime
    confirmed_at: datetime | None
    """The last time at which the disk was known to equal it."""
    size_bytes: int | None
    """The size of its files, without the image."""
    added_bytes: int
    """About how much it has added to the store."""
    shared_with: list[str]
    """People, groups with an @ in front, and * for the lab. Only its owner and admins see this."""


class RestoreView(BaseModel):
    environment: str
    owner: str
    snapshot: str
    state: Literal["restoring", "done", "failed"]
    detail: str
    """What the machine is doing, or why the restore has failed."""
    backup: str | None
    """The snapshot that keeps what the restore replaces."""
    created_at: datetime


class Backups(BaseModel):
    snapshots: list[SnapshotView]
    latest: SnapshotView | None
    is_current: bool
    """The environment has not run since its disk equalled `latest`."""
    is_nightly: bool
    nightly_problem: str
    restore: RestoreView | None
    """The latest restore, unless the environment has been started since."""


def listing(
    lab: Lab, actor: Actor, name: str, owner: str | None = None, request: PageRequest = WHOLE
) -> Page[SnapshotView]:
    with lab.database.read() as session:
        record = records.find(lab, session, actor, name, owner)
        snapshots = snapshot_records.of_environment(session, record.environment.id)
        return _newest_first(views_of(lab, session, actor, record, snapshots), request)


def show(
    lab: Lab, actor: Actor, name: str, snapshot: str, owner: str | None = None
) -> SnapshotView:
    with lab.database.read() as session:
        record = records.find(lab, session, actor, name, owner)
        return view_of(lab, session, actor, record, find(session, record, snapshot))


def available(
    lab: Lab, actor: Actor, only_shared: bool = False, request: PageRequest = WHOLE
) -> Page[SnapshotView]:
    """List all that the actor can start from: their own, and those that are shared with them."""
    own = (
        select(Snapshot, Environment, Person)
        .join(Environment, col(Environment.id) == Snapshot.environment_id)
        .join(Person, col(Person.id) == Snapshot.owner_id)
        .where(Snapshot.owner_id == actor.id, *snapshot_records.IS_BACKUP)
        .where(col(Environment.delete_asked_at).is_(None))
    )
    with lab.database.read() as session:
        rows = cloning.shared_with(lab, session, actor)
        rows += [] if only_shared else session.exec(own).all()
        names = _names_of_people(session, [snapshot for snapshot, _, _ in rows])
        return _newest_first([_view(actor, *row, names) for row in rows], request)


def show_restore(lab: Lab, actor: Actor, name: str, owner: str | None = None) -> RestoreView:
    with lab.database.read() as session:
        record = records.find(lab, session, actor, name, owner)
        if not (restore := session.get(Restore, record.environment.id)):
            raise NotFound(f'Environment "{record.name}" has never been restored from a snapshot.')
        return restore_view_of(session, record, restore)


def backups(lab: Lab, actor: Actor, name: str, owner: str | None = None) -> Backups:
    with lab.database.read() as session:
        record = records.find(lab, session, actor, name, owner)
        key, start = record.environment.id, record.last.start if record.last else None
        snapshots = snapshot_records.of_environment(session, key)
        views = views_of(lab, session, actor, record, snapshots)
        latest, restore = snapshot_records.latest(session, key), session.get(Restore, key)
        problems = (
            snapshot.problem
            for snapshot in snapshots
            if snapshot.kind is SnapshotKind.NIGHTLY and snapshot.problem
            if not (latest and latest.confirmed_at and latest.confirmed_at > snapshot.created_at)
        )
        if restore and restore.ended_at and start and start.created_at >= restore.ended_at:
            restore = None
        return Backups(
            snapshots=views,
            latest=views[snapshots.index(latest)] if latest else None,
            is_current=bool(latest and snapshot_records.is_current(latest, start)),
            is_nightly=lab.settings.snapshots.nightly,
            nightly_problem=next(problems, ""),
            restore=restore_view_of(session, record, restore) if restore else None,
        )


def find(session: Session, record: Record, name: str) -> Snapshot:
    snapshots = snapshot_records.of_environment(session, record.environment.id)
    return snapshot_records.named(snapshots, record.name, name)


def view_of(
    lab: Lab, session: Session, actor: Actor, record: Record, snapshot: Snapshot
) -> SnapshotView:
    return views_of(lab, session, actor, record, [snapshot])[0]


def views_of(
    lab: Lab, session: Session, actor: Actor, record: Record, snapshots: Sequence[Snapshot]
) -> list[SnapshotView]:
    names = _names_of_people(session, snapshots)
    views = [_view(actor, row, record.environment, record.owner, names) for row in snapshots]
    unfinished = [view for view in views if view.state == "taking"]
    if unfinished and (disk := disk_copies.disk_of(session, record.environment)):
        machine = session.get_one(Machine, disk.machine_id)
        for view in unfinished if machine_states.state_of(lab, machine) == "offline" else ():
            view.detail = f'It waits for "{machine.name}", which is not reporting.'
    return views


def restore_view_of(session: Session, record: Record, restore: Restore) -> RestoreView:
    backup = session.get(Snapshot, restore.backup_id) if restore.backup_id else None
    step = restore.step
    if backup and backup.step and not restore.ended_at:
        step = f"{step}. {backup.step}"
    return RestoreView(
        environment=record.name,
        owner=record.owner.name,
        snapshot=restore.snapshot_name,
        state="failed" if restore.problem else "done" if restore.ended_at else "restoring",
        detail=restore.problem or step,
        backup=backup.name if backup and backup.contents and not backup.deleted_at else None,
        created_at=restore.created_at,
    )


def _view(
    actor: Actor, snapshot: Snapshot, environment: Environment, owner: Person, names: dict[str, str]
) -> SnapshotView:
    is_own, shared_with = owner.id == actor.id, []
    if (audience := snapshot.shared_with) and (is_own or actor.is_admin):
        shared_with = audiences.as_words(audience, names)
    return SnapshotView(
        name=snapshot.name,
        environment=environment.name,
        owner=owner.name,
        reference=f"{'' if is_own else f'{owner.name}/'}{environment.name}@{snapshot.name}",
        kind=snapshot.kind,
        environment_kind=snapshot.spec.kind,
        state=snapshot_records.state_of(snapshot),
        detail=snapshot.problem or snapshot.step,
        created_at=snapshot.created_at,
        confirmed_at=snapshot.confirmed_at,
        size_bytes=snapshot.contents.files.size_bytes if snapshot.contents else None,
        added_bytes=snapshot.added_bytes,
        shared_with=shared_with,
    )


def _names_of_people(session: Session, snapshots: Sequence[Snapshot]) -> dict[str, str]:
    return audiences.names_in(session, (snapshot.shared_with for snapshot in snapshots))


def _newest_first(views: list[SnapshotView], request: PageRequest) -> Page[SnapshotView]:
    def key(view: SnapshotView) -> str:
        return f"{sortable_time(view.created_at)} {view.reference}"

    return paging.of_computed(sorted(views, key=key, reverse=True), request, key, descending=True)
