"""The rows of snapshots: ordering, finding, finishing and deleting them."""

import difflib
import hashlib
from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import count
from typing import Any, Literal

from sqlalchemy import ColumnElement
from sqlmodel import Session, col, select, update

from backend.protocol.images import Origin, SnapshotUse
from backend.protocol.messages import Owner
from backend.protocol.names import folded
from backend.protocol.quantities import first_few, quoted
from backend.services.catalog.snapshot_store import repositories
from backend.services.core import Conflict, Lab, NotFound, topics
from backend.services.fleet import disk_copies, machine_states
from backend.store.expressions import json_flag, json_text
from backend.store.tables import (
    Environment,
    Image,
    ImageState,
    Machine,
    Person,
    Snapshot,
    SnapshotBase,
    SnapshotKind,
    Start,
)

State = Literal["taking", "ready", "failed"]

IS_UNFINISHED = col(Snapshot.finished_at).is_(None)
IS_PRESENT = col(Snapshot.deleted_at).is_(None)
IS_LISTED = (IS_PRESENT, col(Snapshot.kind) != SnapshotKind.IMAGE)
"""A saved image lacks parts of the disk, and is listed among the images."""
IS_BACKUP = (*IS_LISTED, col(Snapshot.confirmed_at).is_not(None))
IS_PRESENT_BASE = col(SnapshotBase.deleted_at).is_(None)
CHANGES_IMAGE = json_flag(Environment.spec, "project", "changes_image")
"""The environment has a disk, but its next start needs the image of its spec."""

_MOST_UNFINISHED = 100


def snapshot_id_in(spec: Any) -> ColumnElement[str]:
    """Select the snapshot that is the image of a stored spec."""
    return json_text(spec, "origin", "snapshot", "id")


def state_of(snapshot: Snapshot) -> State:
    return "ready" if snapshot.contents else "failed" if snapshot.finished_at else "taking"


def of_environment(session: Session, environment_id: str) -> list[Snapshot]:
    """Return the snapshots that its owner sees, the newest first."""
    query = select(Snapshot).where(Snapshot.environment_id == environment_id, *IS_LISTED)
    return list(session.exec(query.order_by(col(Snapshot.created_at).desc(), Snapshot.id)))


def unfinished(session: Session, environment_id: str) -> list[Snapshot]:
    query = select(Snapshot).where(Snapshot.environment_id == environment_id, IS_UNFINISHED)
    return list(session.exec(query))


def latest(session: Session, environment_id: str) -> Snapshot | None:
    """Return the snapshot that the disk equalled last. After a restore, that is an older one."""
    query = select(Snapshot).where(Snapshot.environment_id == environment_id, *IS_BACKUP)
    order = (col(Snapshot.confirmed_at).desc(), col(Snapshot.created_at).desc(), Snapshot.id)
    return session.exec(query.order_by(*order).limit(1)).first()


def is_current(snapshot: Snapshot, last_start: Start | None) -> bool:
    """Whether the environment has been stopped since its disk equalled the snapshot."""
    stopped_at = last_start.ended_at if last_start else None
    return bool(stopped_at and snapshot.confirmed_at and stopped_at < snapshot.confirmed_at)


def named(snapshots: Sequence[Snapshot], environment: str, name: str) -> Snapshot:
    by_name = {snapshot.name: snapshot for snapshot in snapshots}
    if snapshot := by_name.get(folded(name)):
        return snapshot
    hint = f"It has: {first_few(list(by_name), 8)}." if by_name else "It has no snapshots yet."
    if nearest := difflib.get_close_matches(folded(name)[:80], by_name, n=1):
        hint = f"Did you mean {quoted(nearest[0])}?"
    raise NotFound(f'Environment "{environment}" has no snapshot named {quoted(name)}. {hint}')


def must_be_ready(snapshot: Snapshot) -> Snapshot:
    if not snapshot.finished_at:
        detail = f'The snapshot "{snapshot.name}" is still being taken. Wait until it is ready.'
        raise Conflict(detail, "not_ready")
    if not snapshot.contents:
        detail = (
            f'The snapshot "{snapshot.name}" has failed, and cannot be used. {snapshot.problem}'
        )
        raise Conflict(detail, "not_ready")
    return snapshot


def takes_snapshots(machine: Machine) -> bool:
    """Agents are upgraded after the portal, and an earlier one would never answer."""
    return bool(machine.inventory and machine.inventory.takes_snapshots)


def machine_for_a_job(lab: Lab, session: Session, environment: Environment) -> Machine:
    """Return the machine of the environment's disk. Refuse if it cannot copy the disk now."""
    name, disk = environment.name, disk_copies.disk_of(session, environment)
    if environment.delete_asked_at:
        raise Conflict(f'Environment "{name}" is being deleted.', "being_deleted")
    if not (disk and disk.made_at):
        raise Conflict(
            f'Environment "{name}" has no disk yet. Start it, and try again once it runs.',
            "no_disk",
        )
    machine = session.get_one(Machine, disk.machine_id)
    if machine_states.state_of(lab, machine) == "offline":
        raise Conflict(
            f'The disk of "{name}" is on "{machine.name}", which is not reporting. Try again when '
            f"it is back. Earlier snapshots still work: labyard create NEW --from {name}@SNAPSHOT",
            "machine_offline",
        )
    if not takes_snapshots(machine):
        raise Conflict(
            f'The disk of "{name}" is on "{machine.name}", which cannot take snapshots. Ask an '
            "admin to upgrade its agent, and to install restic there.",
            "no_snapshots",
        )
    return machine


def order(
    lab: Lab, session: Session, environment: Environment, kind: SnapshotKind, name: str
) -> Snapshot:
    """Tell the disk's machine to take a snapshot. A name that is taken gets a number."""
    machine = machine_for_a_job(lab, session, environment)
    its = select(Snapshot).where(Snapshot.environment_id == environment.id, IS_PRESENT)
    others = session.exec(its.order_by(col(Snapshot.created_at).desc())).all()
    if sum(not other.finished_at for other in others) >= _MOST_UNFINISHED:
        detail = f'{_MOST_UNFINISHED} snapshots of "{environment.name}" are being taken already.'
        raise Conflict(f"{detail} Wait for those.", "busy")
    # A repository whose snapshots are all deleted may be on its way out of the store.
    repository_id = others[0].repository_id if others else repositories.create(lab, session)
    repositories.begin_use(session, repository_id)
    for other in others:
        is_repeated = other.name == name or other.kind is kind is SnapshotKind.NIGHTLY
        if is_repeated and state_of(other) == "failed":
            delete(session, other, lab.now())
    session.flush()
    taken = {other.name for other in others if not other.deleted_at}
    names = (f"{name}-{number}" if number > 1 else name for number in count(1))
    assert machine.inventory
    snapshot = Snapshot(
        environment_id=environment.id,
        owner_id=environment.owner_id,
        name=next(candidate for candidate in names if candidate not in taken),
        kind=kind,
        repository_id=repository_id,
        spec=environment.spec,
        account=account_on_disk(session, environment),
        machine_id=machine.id,
        architecture=machine.inventory.architecture,
        created_at=lab.now(),
    )
    session.add(snapshot)
    topics.announce(session, topics.machine(machine.id), topics.environments(snapshot.owner_id))
    return snapshot


def account_on_disk(session: Session, environment: Environment) -> Owner:
    """A disk's files have the IDs of the last start that ran, whoever owns it now."""
    starts = select(Start).where(Start.environment_id == environment.id)
    order = (col(Start.ran_at).is_(None), col(Start.created_at).desc())
    is_latest = col(Start.id) == environment.start_id
    return session.exec(starts.order_by(*order, is_latest.desc()).limit(1)).one().owner


def finish(session: Session, snapshot: Snapshot, now: datetime, problem: str = "") -> None:
    """End the order, and tell whatever waits for the snapshot."""
    snapshot.finished_at, snapshot.step, snapshot.problem = now, "", problem
    environment = session.get_one(Environment, snapshot.environment_id)
    machines = {snapshot.machine_id}
    if disk := disk_copies.disk_of(session, environment):
        machines.add(disk.machine_id)
    if snapshot.kind is SnapshotKind.TEMPORARY:
        starting = (col(Start.ended_at).is_(None), col(Start.ran_at).is_(None))
        machines.update(session.exec(select(Start.machine_id).where(*starting)))
    if snapshot.kind is SnapshotKind.IMAGE:
        _finish_image(session, snapshot, now)
    topics.announce(session, topics.CAPACITY, topics.environments(snapshot.owner_id))
    topics.announce(session, *map(topics.machine, machines))


def _finish_image(session: Session, snapshot: Snapshot, now: datetime) -> None:
    saved = select(Image).where(Image.owner_id == snapshot.owner_id)
    image = session.exec(saved.where(Image.snapshot_id == snapshot.id)).first()
    if image and snapshot.contents:
        image.origin = as_image(snapshot, session.get_one(Person, snapshot.owner_id))
        image.state, image.size_bytes = ImageState.READY, snapshot.contents.files.size_bytes
        image.detail = ""
    elif image:
        image.state, image.detail = ImageState.FAILED, snapshot.problem
    if not snapshot.contents:
        snapshot.deleted_at = snapshot.deleted_at or now


def delete(
    session: Session, snapshot: Snapshot, now: datetime, why: str = "It was deleted."
) -> None:
    """Hide it at once. Its files stay for as long as a disk is still to be made from it."""
    if not snapshot.finished_at:
        finish(session, snapshot, now, why)
    snapshot.deleted_at, snapshot.shared_with = snapshot.deleted_at or now, None
    topics.announce(session, topics.environments(snapshot.owner_id))


def delete_all_of(session: Session, environment_ids: Collection[str], now: datetime) -> None:
    """Delete the snapshots of purged environments. Their finished images stay."""
    query = select(Snapshot).where(col(Snapshot.environment_id).in_(environment_ids), IS_PRESENT)
    for snapshot in session.exec(query).all():
        if snapshot.kind is not SnapshotKind.IMAGE or not snapshot.finished_at:
            delete(session, snapshot, now, "Its environment was deleted.")


def end_shares(session: Session, *conditions: Any) -> None:
    shared = update(Snapshot).where(col(Snapshot.shared_with).is_not(None), *conditions)
    session.exec(shared.values(shared_with=None))


def hand_over(session: Session, environment: Environment) -> None:
    """The backups go with the disk. Saved images stay with the person who saved them."""
    for snapshot in of_environment(session, environment.id):
        snapshot.owner_id, snapshot.shared_with = environment.owner_id, None


def use_of(snapshot: Snapshot, owner_id: str, uid: int, gid: int) -> SnapshotUse:
    return SnapshotUse(
        id=snapshot.id,
        uid=uid,
        gid=gid,
        is_foreign=snapshot.owner_id != owner_id,
        is_whole=snapshot.kind is not SnapshotKind.IMAGE,
        part=snapshot.part,
    )


def as_image(snapshot: Snapshot, person: Person) -> Origin:
    """The digest names the files that result, so a machine makes the image only once."""
    use = use_of(snapshot, person.id, person.uid, person.gid)
    facts = f"{use.id} {use.uid} {use.gid} {use.is_foreign} {use.is_whole}"
    return Origin(snapshot=use, digest=hashlib.sha256(facts.encode()).hexdigest())
