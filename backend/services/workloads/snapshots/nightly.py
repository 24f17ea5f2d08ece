"""Orders the nightly snapshots, and finds the disks that have gone too long without one."""

from datetime import UTC, datetime, time, timedelta
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from sqlalchemy.orm import aliased
from sqlmodel import Session, col, func, or_, select

from backend.protocol.quantities import first_few
from backend.services.accounts.notifications import notify, notify_admins, when
from backend.services.catalog import snapshot_records
from backend.services.catalog.snapshot_records import IS_BACKUP, IS_UNFINISHED
from backend.services.core import Lab
from backend.services.fleet import machine_states
from backend.services.fleet.disk_copies import IS_ORIGINAL
from backend.store.expressions import json_flag
from backend.store.tables import (
    NOBODY,
    Disk,
    Environment,
    Machine,
    Person,
    Restore,
    Snapshot,
    SnapshotKind,
    Start,
    Task,
)

OVERDUE_AFTER = timedelta(days=2)

_ITS_SNAPSHOTS = select(Snapshot.id).where(Snapshot.environment_id == Environment.id)
_CONFIRMED_AT: Any = (
    _ITS_SNAPSHOTS.with_only_columns(func.max(Snapshot.confirmed_at))
    .where(*IS_BACKUP)
    .correlate(Environment)
    .scalar_subquery()
)
_RUNS_A_TASK = select(Task.id).where(
    Task.environment_id == Environment.id, col(Task.ended_at).is_(None)
)
# Not a lent environment's disk, nor a run's own, nor one in the trash. A cluster's members are
# included, even while they carry a command.
_DISKS = (
    select(Environment, Machine)
    .select_from(Disk)
    .join(Environment, col(Environment.id) == Disk.environment_id)
    .join(Machine, col(Machine.id) == Disk.machine_id)
    .where(col(Disk.deleted_at).is_(None), col(Disk.made_at).is_not(None), *IS_ORIGINAL)
    .where(col(Environment.delete_asked_at).is_(None), Environment.owner_id != NOBODY)
    .where(or_(col(Environment.cluster_id).is_not(None), ~_RUNS_A_TASK.exists()))
)
_TAKES_SNAPSHOTS = json_flag(Machine.inventory, "takes_snapshots")
_DISK = aliased(Disk)
_BUSY_MACHINES = (
    select(_DISK.machine_id)
    .select_from(Snapshot)
    .join(_DISK, col(_DISK.environment_id) == Snapshot.environment_id)
    .where(IS_UNFINISHED, Snapshot.kind == SnapshotKind.NIGHTLY)
    .where(col(_DISK.copy_of).is_(None), col(_DISK.delete_asked_at).is_(None))
    .correlate(None)
)


class OverdueDisk(NamedTuple):
    owner: str
    name: str
    machine: str


def hour_of(lab: Lab, moment: datetime) -> datetime:
    """Nightly work becomes due only on the hour, which the control loop watches for."""
    local = moment.astimezone(ZoneInfo(lab.settings.portal.zone))
    return moment - timedelta(0, local.second, local.microsecond, minutes=local.minute)


def last_night(lab: Lab) -> datetime:
    """Return when nightly snapshots last became due."""
    now, zone = lab.now(), ZoneInfo(lab.settings.portal.zone)
    today = datetime.combine(now.astimezone(zone), time(lab.settings.snapshots.nightly_hour), zone)
    # An hour that summer time skips means the next one, and one that comes twice the first.
    nights = ((today - timedelta(days=back)).astimezone(UTC) for back in (0, 1))
    return next(night for night in nights if night <= now)


def order_due(lab: Lab, session: Session) -> None:
    """Give each machine one order at a time. A snapshot that fails is tried again each hour."""
    if not lab.settings.snapshots.nightly:
        return
    night = last_night(lab)
    has_failed = _ITS_SNAPSHOTS.where(
        Snapshot.kind == SnapshotKind.NIGHTLY,
        col(Snapshot.contents).is_(None),
        col(Snapshot.finished_at) >= hour_of(lab, lab.now()),
    )
    is_restoring = select(Restore.environment_id).where(col(Restore.ended_at).is_(None))
    able = select(Machine.id).where(_TAKES_SNAPSHOTS).correlate(None)
    due = (
        _changed_before(night)
        .where(col(Disk.machine_id).in_(able), col(Disk.machine_id).not_in(_BUSY_MACHINES))
        .where(~has_failed.exists(), ~_ITS_SNAPSHOTS.where(IS_UNFINISHED).exists())
        .where(col(Environment.id).not_in(is_restoring))
        # The disk that has waited longest goes first.
        .order_by(func.coalesce(_CONFIRMED_AT, Environment.created_at), Environment.id)
    )
    served = set()
    name = f"nightly-{night.astimezone(ZoneInfo(lab.settings.portal.zone)):%Y-%m-%d}"
    for environment, machine in session.exec(due).all():
        if machine.id in served or machine_states.state_of(lab, machine) != "online":
            continue
        served.add(machine.id)
        latest = snapshot_records.latest(session, environment.id)
        order = snapshot_records.order(lab, session, environment, SnapshotKind.NIGHTLY, name)
        # A snapshot that was taken for a clone does not stay, so it cannot stand for a night.
        if latest and latest.contents and latest.kind is not SnapshotKind.TEMPORARY:
            order.unless_fingerprint = latest.contents.fingerprint


def overdue(lab: Lab, session: Session) -> list[OverdueDisk]:
    """List the disks with work that is older than two days and in no snapshot."""
    if not lab.settings.snapshots.nightly:
        return []
    query: Any = _changed_before(hour_of(lab, lab.now()) - OVERDUE_AFTER)
    query = query.with_only_columns(Person.name, Environment.name, Machine.name)
    query = query.join(Person, col(Person.id) == Environment.owner_id)
    rows = session.execute(query.order_by(Person.name, Environment.name))
    return [OverdueDisk(*row) for row in rows]


def warn_of_overdue(lab: Lab, session: Session) -> None:
    """Tell the admins once a day, at noon, when the night's snapshots have had their time."""
    local = lab.now().astimezone(ZoneInfo(lab.settings.portal.zone))
    if local.hour != 12 or not (disks := overdue(lab, session)):
        return
    names = first_few([f"{disk.owner}/{disk.name} on {disk.machine}" for disk in disks])
    text = (
        f"These disks have had no snapshot for two days, so their recent work exists only once: "
        f"{names}. Check their machines and the snapshot store: labyard admin overview"
    )
    subject = "Some disks have no recent snapshot"
    notify_admins(lab, session, "snapshots-overdue", subject, text, once=local.date())


def tell_of_failure(lab: Lab, session: Session, environment: Environment, failed: Snapshot) -> None:
    """The owner hears of it in the second night, and once until a snapshot succeeds."""
    missed_a_night = _changed_before(last_night(lab) - timedelta(days=1))
    if not session.exec(missed_a_night.where(Environment.id == environment.id)).first():
        return
    owner, name = session.get_one(Person, environment.owner_id), environment.name
    latest = snapshot_records.latest(session, environment.id)
    since = latest.confirmed_at if latest else None
    risk = f"Its changes since {when(lab, owner, since)} exist" if since else "Its files exist"
    text = (
        f'The nightly snapshots of "{name}" keep failing. {failed.problem} {risk} only on its '
        "machine. Labyard tries again every hour. Tell an admin, and keep important files in "
        "another place too."
    )
    subject, once = f'Environment "{name}" has no recent snapshot', f"{environment.id}:{since}"
    notify(lab, session, owner, "snapshots-failing", subject, text, once=once)


def _changed_before(moment: datetime) -> Any:
    """Select the disks that may have changed before this time, in ways that no snapshot has."""
    ran = select(Start.id).where(Start.environment_id == Environment.id, col(Start.ran_at) < moment)
    since_its_snapshot = or_(col(Start.ended_at).is_(None), col(Start.ended_at) >= _CONFIRMED_AT)
    return _DISKS.where(
        or_(_CONFIRMED_AT.is_(None), moment > _CONFIRMED_AT),
        ran.where(or_(_CONFIRMED_AT.is_(None), since_its_snapshot)).correlate(Environment).exists(),
    )
