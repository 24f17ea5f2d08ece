"""Removes disks from the trash for good: on request, after their time, or to free disk space."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from pydantic import BaseModel
from sqlmodel import Session, col, func, or_, select
from sqlmodel.sql.expression import Select

from backend.protocol.quantities import GIB, first_few
from backend.services.accounts import account_status
from backend.services.accounts.notifications import notify, notify_admins
from backend.services.accounts.transactions import write_transaction
from backend.services.core import THE_PORTAL, Actor, Lab, audit
from backend.services.fleet import disk_copies, machine_states
from backend.services.scheduler.deletion import finish_deletion, purge_disks
from backend.services.workloads.environments.records import is_oneself, with_reason
from backend.services.workloads.trash import records
from backend.services.workloads.trash.records import IN_TRASH, Entry, Selection
from backend.store.tables import NOBODY, Disk, Environment, Machine, Person, Start

_MOST_IN_ONE_TICK = 100

MOST_ON_A_MACHINE = 5000
"""Each report lists all of a machine's disks, and must stay within the size of a request."""
# Nobody knows how large an image is before it has arrived, so this much is kept free meanwhile.
_FREE_DURING_A_DOWNLOAD = 3 * GIB
_USUAL_START = timedelta(seconds=10)
# A machine may go on reporting a shortage for a moment after a disk has gone.
_DELAY_OF_REPORTS = timedelta(seconds=10)

_TRASH_COUNTS = (
    select(Disk.machine_id, func.count(), func.sum(Disk.stored_bytes))
    .where(col(Disk.environment_id).in_(select(Environment.id).where(*IN_TRASH)))
    .where(*disk_copies.IS_ORIGINAL)
    .group_by(Disk.machine_id)
)


class PurgedView(BaseModel):
    purged: int
    """The number of disks that were purged."""


def purge(lab: Lab, actor: Actor, selection: Selection, reason: str = "") -> PurgedView:
    """Purge every entry with the selected name."""
    with write_transaction(lab, actor) as session:
        entries = records.named(lab, session, actor, selection)
        return _purge_on_request(lab, session, actor, entries, reason)


def empty(lab: Lab, actor: Actor, selection: Selection, reason: str = "") -> PurgedView:
    if not is_oneself(lab, actor, selection.owner):
        actor.must_be_admin("empty someone else's trash")
    with write_transaction(lab, actor) as session:
        entries = records.entries(session, *selection.conditions(lab, actor))
        subject = selection.owner or ("everyone" if selection.everyone else actor.name)
        audit.record(lab, session, actor, "trash.empty", subject, f"Disks: {len(entries)}.")
        return _purge_on_request(lab, session, actor, entries, reason)


def purge_expired(lab: Lab, session: Session) -> None:
    is_due = (col(Environment.purge_at) <= lab.now(), col(Machine.is_on_hold).is_(False))
    expired = []
    for entry in records.entries(session, *IN_TRASH, *is_due, limit=_MOST_IN_ONE_TICK):
        if _owner_is_inactive(lab, entry):
            entry.environment.purge_at = lab.now() + lab.settings.environments.trash_retention
        else:
            expired.append(entry)
    if expired:
        _purge(lab, session, THE_PORTAL, expired, "Its time in the trash was over.")


def in_purge_order(machine_id: str) -> Select[Environment, Disk]:
    """Select a machine's trash: finished runs' disks first, and then the oldest first.

    The disks of people who are blocked or have left come after all others.
    """
    has_left = col(Person.blocked).is_not(None) | col(Person.barred).is_not(None)
    return (
        select(Environment, Disk)
        .join(Disk, col(Disk.environment_id) == Environment.id)
        .join(Person, col(Person.id) == Environment.owner_id)
        .where(Disk.machine_id == machine_id, col(Disk.deleted_at).is_(None))
        .where(*IN_TRASH, *disk_copies.IS_ORIGINAL)
        .order_by(has_left)
        .order_by(col(Environment.is_run_disk).desc(), col(Environment.deleted_at), Environment.id)
    )


def purge_early(lab: Lab, session: Session, environment: Environment) -> None:
    """Purge an entry because its machine needs the space, and notify its owner.

    An owner gets one notification a day for all their runs' disks on one machine.
    """
    [entry] = records.entries(session, Environment.id == environment.id, *IN_TRASH)
    name, why = environment.name, f'Machine "{entry.machine.name}" needed the disk space'
    _purge(lab, session, THE_PORTAL, [entry], f"{why}.")
    if _owner_is_inactive(lab, entry):
        subject = f'The trash of "{entry.owner.name}" is being purged early'
        text = (
            f'{why}, and its trash holds nothing else. So disks that "{entry.owner.name}" had in '
            f'the trash there are being removed, beginning with "{name}". User '
            f'"{entry.owner.name}" may not use this lab, and gets no mail about it. To see what '
            "is left: labyard trash --everyone"
        )
        occasion = f"{entry.owner.id}:{entry.machine.id}:{lab.now().date()}"
        notify_admins(lab, session, "purged", subject, text, once=occasion)
    if environment.is_run_disk:
        subject, once = "Disks of finished runs were purged early", lab.now().date()
        text = (
            f"{why}, so disks of your finished runs there were removed from the trash early, "
            f'beginning with "{name}". Their logs, and the files that labyard runs files fetches, '
            "are kept. To see what is left: labyard trash"
        )
        notify(
            lab, session, entry.owner, "purged", subject, text, once=f"{entry.machine.id}:{once}"
        )
    else:
        text = f'{why}, so "{name}" was removed from the trash early. It cannot be undeleted.'
        notify(lab, session, entry.owner, "purged", f'Environment "{name}" was purged early', text)


def _owner_is_inactive(lab: Lab, entry: Entry) -> bool:
    """A blocked or departed owner cannot undelete anything."""
    return entry.owner.id != NOBODY and not account_status.is_active(lab, entry.owner)


def _purge_on_request(
    lab: Lab, session: Session, actor: Actor, entries: Sequence[Entry], reason: str
) -> PurgedView:
    of_others = defaultdict(list)
    for entry in entries:
        entry.must_not_be_on_hold()
        if entry.owner.id != actor.id:
            of_others[entry.owner.id].append(entry)
    _purge(lab, session, actor, entries, reason)
    for owned in of_others.values():
        text = f'User "{actor.name}" has permanently deleted from your trash: {_names(owned)}.'
        subject = "Disks in your trash were purged"
        notify(lab, session, owned[0].owner, "stepped-in", subject, with_reason(text, reason))
    return PurgedView(purged=len(entries))


def _purge(lab: Lab, session: Session, actor: Actor, entries: Sequence[Entry], why: str) -> None:
    without_disks = [entry.environment for entry in entries if entry.environment.snapshot_id]
    purge_disks(session, [entry.environment for entry in entries], lab.now())
    for environment in without_disks:
        finish_deletion(session, environment, lab.now())
    for entry in entries:
        audit.record(lab, session, actor, "environment.purge", entry.full_name, why)


def _names(entries: Sequence[Entry]) -> str:
    return first_few([entry.environment.name for entry in entries])


def reclaim_space(lab: Lab, session: Session) -> None:
    """Purge as much of each machine's trash as the machine needs, and no more."""
    trash = {key: (count, int(size)) for key, count, size in session.exec(_TRASH_COUNTS)}
    for machine in session.exec(select(Machine).where(col(Machine.id).in_(trash))).all():
        if machine.is_on_hold or machine_states.state_of(lab, machine) == "offline":
            continue
        count, trash_bytes = trash[machine.id]
        needed = _needed_bytes(lab, session, machine, trash_bytes)
        excess = count - MOST_ON_A_MACHINE
        if needed <= 0 and excess <= 0:
            continue
        oldest = in_purge_order(machine.id).limit(_MOST_IN_ONE_TICK)
        for environment, disk in session.exec(oldest).all():
            if needed > 0 or excess > 0:
                purge_early(lab, session, environment)
                needed, excess = needed - disk.stored_bytes, excess - 1


def _needed_bytes(lab: Lab, session: Session, machine: Machine, trash_bytes: int) -> int:
    reported = machine.surroundings.drive.lacking_bytes if machine.surroundings else 0
    for_a_download = _FREE_DURING_A_DOWNLOAD - machine.free_disk_bytes
    if for_a_download <= 0 or not _is_downloading(lab, session, machine):
        for_a_download = 0
    if not (reported or for_a_download):
        return 0
    deleted_at = col(Disk.deleted_at)
    is_recent = or_(deleted_at.is_(None), deleted_at > lab.now() - _DELAY_OF_REPORTS)
    freeing = select(func.sum(Disk.stored_bytes)).where(Disk.machine_id == machine.id, is_recent)
    freed = int(session.exec(freeing.where(col(Disk.delete_asked_at).is_not(None))).one() or 0)
    # If all the trash would not be enough, nobody gains from losing it.
    would_help = reported - freed <= trash_bytes
    return max(reported if would_help else 0, for_a_download) - freed


def _is_downloading(lab: Lab, session: Session, machine: Machine) -> bool:
    """Return whether a disk or an image is being downloaded there, or has just failed to."""
    incoming = select(Disk.id).where(Disk.machine_id == machine.id, col(Disk.made_at).is_(None))
    is_slow = col(Start.ended_at).is_(None) & (Start.created_at < lab.now() - _USUAL_START)
    has_failed = col(Start.ended_at) > lab.now() - _USUAL_START
    starts = incoming.join(Start, col(Start.disk_id) == Disk.id)
    starts = starts.join(Environment, col(Environment.id) == Disk.environment_id)
    starts = starts.where(Environment.owner_id != NOBODY, col(Start.is_held_back).is_(False))
    queries = (incoming.where(*disk_copies.IS_COPY), starts.where(is_slow | has_failed))
    return any(session.exec(query.limit(1)).first() for query in queries)
