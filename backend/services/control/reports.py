"""Records agents' reports. Nothing else changes the observed state, or frees resources.

Most reports are heartbeats, in which only figures have changed. A heartbeat takes one query, and
one write each for the machine, its starts and its usage.
"""

import hashlib
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import String, bindparam, union
from sqlalchemy.orm import Bundle, aliased
from sqlmodel import Session, col, func, or_, select

from backend.identity import bearer
from backend.protocol.messages import Hello, Observed, Report, StartReport, Welcome
from backend.protocol.quantities import MIB
from backend.protocol.usage import HOME_FULL
from backend.services.accounts.notifications import notify
from backend.services.admin import alarms, enrolment
from backend.services.admin.restoring import access_recovery
from backend.services.control import figures
from backend.services.core import THE_PORTAL, Agent, Conflict, Lab, NotSignedIn, audit, topics
from backend.services.fleet import (
    allocations,
    attached_commands,
    disk_copies,
    host_status,
    machine_states,
    reported_disks,
)
from backend.services.fleet.usage import accumulator, amounts
from backend.services.scheduler import resizing, restarts, stops
from backend.services.scheduler.deletion import finish_deletion
from backend.services.workloads import images
from backend.services.workloads.environments import events
from backend.services.workloads.runs import endings, pinning
from backend.services.workloads.snapshots import jobs
from backend.store.tables import (
    Accumulator,
    Disk,
    Environment,
    Lease,
    Machine,
    Person,
    ReportedDisk,
    Start,
)

# The control loop notices a smaller change of the free disk space within a minute anyway.
_NOTABLE_SHARE_OF_FREE_SPACE = 0.01

_DISK_COUNT = select(func.count()).where(
    Disk.machine_id == Machine.id, col(Disk.deleted_at).is_(None)
)
_ORPHAN_COUNT = select(func.count()).where(ReportedDisk.machine_id == Machine.id)
_HAS_BEGUN = or_(col(Lease.reservation_id).is_(None), col(Lease.starts_at) <= bindparam("now"))
_START, _ENVIRONMENT, _ID = aliased(Start), aliased(Environment), bindparam("machine", type_=String)
_MEMBERS = (
    select(_START.machine_id)
    .join(_ENVIRONMENT, col(_ENVIRONMENT.id) == _START.environment_id)
    .where(col(_START.ended_at).is_(None))
    .correlate(None)
)
_CLUSTERS = _MEMBERS.with_only_columns(col(_ENVIRONMENT.cluster_id))
_CLUSTERS = _CLUSTERS.where(col(_START.machine_id) == _ID)
_MACHINES = union(select(_ID), _MEMBERS.where(col(_ENVIRONMENT.cluster_id).in_(_CLUSTERS)))
_COLUMNS: list[Any] = [Machine, Start, accumulator.TALLY, Bundle("lease", *amounts.COLUMNS)]
_COLUMNS += [Environment.cluster_id, _DISK_COUNT.correlate(Machine).label("disk_count")]
_COLUMNS += [_ORPHAN_COUNT.correlate(Machine).label("orphan_count")]
# One row for each of the machine's leases, and for each member of its clusters on other machines.
_MACHINE_WITH_LEASES = (
    select(*_COLUMNS)
    .select_from(Machine)
    .outerjoin(Accumulator, col(Accumulator.machine_id) == Machine.id)
    .outerjoin(
        Lease, (col(Lease.machine_id) == Machine.id) & col(Lease.released_at).is_(None) & _HAS_BEGUN
    )
    .outerjoin(Start, col(Start.lease_id) == Lease.id)
    .outerjoin(Disk, col(Disk.id) == Start.disk_id)
    .outerjoin(Environment, col(Environment.id) == Start.environment_id)
    .where(col(Machine.id).in_(_MACHINES))
    .where(or_(col(Machine.id) == _ID, col(Environment.cluster_id).in_(_CLUSTERS)))
    .order_by(col(Machine.id) != _ID)
)
_DISKS: Any = (
    select(Disk.id, col(Disk.made_at), col(Disk.delete_asked_at), Disk.stored_bytes)
    .add_columns(col(Environment.snapshot_id))
    .join(Environment, col(Environment.id) == Disk.environment_id)
    .where(col(Disk.machine_id) == bindparam("machine"), col(Disk.deleted_at).is_(None))
)


def greet(lab: Lab, agent: Agent, hello: Hello) -> Welcome:
    if hello.lab_id != lab.id:
        raise Conflict("This machine belongs to another lab.", "other_lab")
    with lab.database.write() as session:
        machine = session.get_one(Machine, agent.machine_id)
        restarts.note_reboot(session, machine, hello.inventory)
        machine.inventory = hello.inventory
        machine.epoch += 1
        machine.sequence = 0
        topics.announce(session, topics.CAPACITY, topics.machine(machine.id))
        return machine_states.welcome(lab, session, machine)


def sender(lab: Lab, credential: str) -> Agent:
    """Identify the agent before its report is read. `record` checks the credential again."""
    recent = lab.recent_agents.pop(bearer.digest(credential), None)
    return recent or enrolment.holder(lab, credential)


def record(lab: Lab, agent: Agent, report: Report) -> None:
    with lab.database.write() as session:
        parameters = {"machine": agent.machine_id, "now": lab.now()}
        rows = session.exec(_MACHINE_WITH_LEASES, params=parameters).all()
        if not rows or rows[0].Machine.credential_digest != agent.credential_digest:
            raise NotSignedIn(enrolment.UNKNOWN_CREDENTIAL)
        if report.epoch != rows[0].Machine.epoch:
            raise Conflict("A newer agent process has connected for this machine.", "outdated")
        # A report that was overtaken by a later one is dropped.
        if report.sequence > rows[0].Machine.sequence:
            _record(lab, session, rows, report)
    lab.recent_agents[agent.credential_digest] = agent


def _record(lab: Lab, session: Session, rows: Sequence[Any], report: Report) -> None:
    first, now = rows[0], lab.now()
    machine: Machine = first.Machine
    rows = [row for row in rows if row.lease.id and not (row.Start and row.Start.is_held_back)]
    held = [row for row in rows if row.Machine is machine]
    starts: list[Start] = [row.Start for row in held if row.Start]
    seen = {start.id: start for start in report.starts}
    have_ended = {key for key, start in seen.items() if start.observed.has_ended}
    in_use = {start.disk_id for start in starts if start.id not in have_ended}
    digest = "" if machine.is_on_hold else _digest(report, in_use, first)
    is_repeated = digest == machine.report_digest
    state_before = machine_states.state_of(lab, machine)

    insides = tuple(start.inside for start in starts if start.inside)
    stored = {"insides": insides, "surroundings": machine.surroundings or report.surroundings}
    previous = report.model_copy(update=stored)

    if _has_other_free_resources(machine, report):
        topics.announce(session, topics.CONTROL_LOOP)
    if report.condition != machine.condition:
        topics.announce(session, topics.machine(machine.id))
    machine.sequence, machine.seen_at, machine.report_digest = report.sequence, now, digest
    machine.condition, machine.detail = report.condition, report.detail
    machine.free_disk_bytes = report.free_disk_bytes
    host_status.record(session, machine, report.surroundings)
    leases = [row.lease for row in held]
    accumulator.count_report(lab, session, machine, (previous, report), first.tally, leases)
    session.flush()  # Any further count of usage must see the new `seen_at`.
    if machine.is_on_hold:
        reported_disks.record_all(session, machine, report)
        if report.listing:
            access_recovery.merge(session, lab.keys.seal, report.listing.access_record)
        return

    changed = set()
    reported = [start for start in starts if start.id in seen]
    if not is_repeated:
        images.record_report(session, machine, report)
        pinning.record(lab, session, machine, report)
        alarms.record(lab, session, machine, report.alarms)
        changed |= _record_disks(session, machine, report, in_use, now)
        jobs.record_report(lab, session, machine, report)
        logs = {start.environment_id: seen[start.id].boot_log for start in reported}
        events.record_boot_logs(session, {key: text for key, text in logs.items() if text})
    changed |= {
        start.environment_id
        for start in reported
        if _record_start(lab, session, start, seen[start.id], now)
    }
    members = [
        figures.Member(row.cluster_id, row.Start, row.Machine) for row in rows if row.cluster_id
    ]
    if any(member.start.ended_at for member in members):
        topics.announce(session, *(topics.machine(member.machine.id) for member in members))
    gpus = {row.Start.id: row.lease.cards for row in held if row.Start}
    changed |= figures.record(lab, session, starts, gpus, members, report)
    _notify_of_full_homes(lab, session, [s for s in starts if s.environment_id in changed])
    if machine_states.state_of(lab, machine) != state_before:
        changed |= {start.environment_id for start in starts}
    elif not changed:
        return
    owners = session.exec(select(Environment.owner_id).where(col(Environment.id).in_(changed)))
    topics.announce(
        session, topics.CAPACITY, topics.machine(machine.id), *map(topics.environments, owners)
    )


def _notify_of_full_homes(lab: Lab, session: Session, starts: Sequence[Start]) -> None:
    """Notify each owner once a day, however many of their environments report it."""
    for start in starts:
        for notice in start.inside.notices if start.inside else ():
            if notice.topic == HOME_FULL:
                owner = session.get_one(Environment, start.environment_id).owner_id
                message = HOME_FULL, "Your home is full", notice.text
                notify(
                    lab, session, session.get_one(Person, owner), *message, once=lab.now().date()
                )


def _digest(report: Report, disks_in_use: set[str], known: Any) -> str:
    """Sum up the parts of a report that need more queries, and have no effect when repeated."""
    sizes = zip(report.disks, report.stored_mib, strict=False)
    parts = (
        report.model_dump_json(
            include={"disks", "deleted_disks", "listing", "removed_images", "pins"}
        ),
        report.snapshot_jobs,
        report.alarms,
        [(start.id, start.boot_log) for start in report.starts if start.boot_log],
        [(disk_id, size) for disk_id, size in sizes if disk_id not in disks_in_use],
        # The same list of disks means something else once the portal has added or forgotten one.
        (known.disk_count, known.orphan_count),
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _has_other_free_resources(machine: Machine, report: Report) -> bool:
    """Return whether figures have changed that the control loop may act on."""
    before, now = (machine.surroundings or report.surroundings).outside, report.surroundings.outside
    disk_change = abs(report.free_disk_bytes - machine.free_disk_bytes)
    return (
        disk_change > machine.free_disk_bytes * _NOTABLE_SHARE_OF_FREE_SPACE
        or before.taken_cpu_millis != now.taken_cpu_millis
        or before.taken_memory_bytes != now.taken_memory_bytes
    )


def _record_start(
    lab: Lab, session: Session, start: Start, seen: StartReport, now: datetime
) -> bool:
    # An agent that cannot see into Docker names no address, and the last one may still serve.
    endpoint = seen.endpoint or start.endpoint
    is_resized = start.is_resizing and resizing.has_taken_effect(lab, session, start, seen.size)
    if (start.observed, start.detail, start.endpoint) == (seen.observed, seen.detail, endpoint):
        return is_resized
    is_awaited = start.is_unattended and not start.ran_at
    if is_awaited and not attached_commands.of(session, start.environment_id):
        _notify_of_outcome(lab, session, start, seen)
    is_first_run = seen.observed is Observed.RUNNING and not start.ran_at
    stops.record_report(lab, session, start, seen)
    if is_first_run:
        _after_a_move(lab, session, start)
    if seen.observed.has_ended:
        disk = session.get_one(Disk, start.disk_id)
        if disk.copy_of:
            disk_copies.drop(session, disk, now)
        elif disk.made_at is None and start.ran_at is None:
            # The disk was never made, so it must not hold space or tie the next start here.
            disk.delete_asked_at = disk.delete_asked_at or now
        finish_deletion(session, session.get_one(Environment, start.environment_id), now)
        endings.end_with_start(lab, session, start, may_retry=True)
        if start.next_spec:
            restarts.start_after_resize(lab, session, start, start.next_spec)
    return True


def _after_a_move(lab: Lab, session: Session, start: Start) -> None:
    if not (disk := session.get_one(Disk, start.disk_id)).copy_of:
        return
    [allocation], now = allocations.present(session, Start.id == start.id), lab.now()
    disk_copies.take_over(session, disk, now)
    audit.record(
        lab, session, THE_PORTAL, "environment.move", allocation.full_name, start.placement
    )
    if start.warning:
        allocation.notify(
            lab,
            session,
            "moved",
            "has moved",
            f'Environment "{allocation.name}" has moved. {start.warning}',
        )


def _notify_of_outcome(lab: Lab, session: Session, start: Start, seen: StartReport) -> None:
    [allocation] = allocations.present(session, Start.id == start.id)
    if seen.observed is Observed.RUNNING:
        text = (
            f'Environment "{allocation.name}" is running. To connect: labyard ssh {allocation.name}'
        )
        notify(
            lab,
            session,
            allocation.owner,
            "running",
            f'Environment "{allocation.name}" is running',
            text,
        )
    elif seen.observed is Observed.FAILED:
        allocation.notify_of_failure(lab, session, seen.detail)


def _record_disks(
    session: Session, machine: Machine, report: Report, in_use: set[str], now: datetime
) -> set[str]:
    """Return the ids of the environments whose disks have changed."""
    changed = set()
    present, deleted = set(report.disks), set(report.deleted_disks)
    known = session.exec(_DISKS, params={"machine": machine.id}).all()
    reported_disks.record_unknown(session, machine, report, {key for key, *_ in known})
    stored_mib = dict(zip(report.disks, report.stored_mib, strict=False))
    for key, made_at, delete_asked_at, stored_bytes, snapshot_id in known:
        if key in stored_mib and key not in in_use and stored_mib[key] * MIB != stored_bytes:
            session.get_one(Disk, key).stored_bytes = stored_mib[key] * MIB
            topics.announce(session, topics.machine(machine.id))
        if not ((key in present and not made_at) or (key in deleted and delete_asked_at)):
            continue
        disk = session.get_one(Disk, key)
        if disk.id in present and disk.made_at is None:
            disk.made_at = now
            if disk.copy_of:
                disk_copies.announce_both(session, disk)
            elif snapshot_id and not disk.delete_asked_at:
                session.get_one(Environment, disk.environment_id).snapshot_id = None
            changed.add(disk.environment_id)
        if disk.id in deleted and disk.delete_asked_at:
            disk.deleted_at = now
            topics.announce(session, topics.machine(machine.id))
            changed.add(disk.environment_id)
            finish_deletion(session, session.get_one(Environment, disk.environment_id), now)
    return changed
