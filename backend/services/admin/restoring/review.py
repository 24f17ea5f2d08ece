"""An admin sees how the machines on hold differ from the backup, and accepts that."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import Literal, NamedTuple

from pydantic import BaseModel
from sqlmodel import Session, col, delete, select

from backend.protocol.disk_metadata import DiskMetadata, ListedDisk
from backend.protocol.messages import Wanted
from backend.protocol.quantities import first_few
from backend.services.accounts.notifications import notify
from backend.services.accounts.transactions import write_transaction
from backend.services.admin.directory import departures
from backend.services.admin.restoring import access_recovery, adoption
from backend.services.catalog import snapshot_records
from backend.services.core import Actor, Lab, audit, restore_hold, topics
from backend.services.fleet import allocations, loans, reported_disks
from backend.services.fleet.machine_records import present
from backend.services.scheduler.adoption import guarantee_again
from backend.services.workloads.runs import completion, endings
from backend.store.tables import (
    NOBODY,
    Disk,
    Ending,
    Environment,
    Lease,
    Machine,
    Person,
    ReportedDisk,
    Start,
    Task,
)

Kind = Literal["same", "started", "changed", "ended", "moved", "gone", "unknown", "ordered"]


class Step(NamedTuple):
    kind: Kind
    environment: str
    """OWNER/NAME, or the disk's id if the environment is not known."""
    text: str
    take: Callable[[], object] = lambda: None


class Comparison:
    def __init__(self, lab: Lab, session: Session, machine: Machine) -> None:
        self._lab, self._session, self._machine = lab, session, machine
        self._forget = partial(adoption.forget, lab, session)

    def steps(self) -> Iterator[Step]:
        """Yield the steps lazily. Take each step before you ask for the next."""
        session = self._session
        found = [row.found for row in reported_disks.on(session, self._machine.id) if row.found]
        yield from map(self._of_found, found)
        disks = select(Disk).where(Disk.machine_id == self._machine.id)
        missing = disks.where(col(Disk.id).not_in([reported.disk_id for reported in found]))
        for disk in session.exec(missing.where(col(Disk.deleted_at).is_(None))).all():
            if not disk.deleted_at:
                yield self._of_missing(disk)

    def _of_found(self, found: ListedDisk) -> Step:
        session, metadata = self._session, found.papers
        disk = session.get(Disk, found.disk_id)
        key = disk.environment_id if disk else metadata.environment_id if metadata else ""
        environment = session.get(Environment, key)
        if metadata and metadata.is_lent and not environment:
            return Step("same", metadata.name, "", partial(self._recall, found, metadata))
        has_run = bool(found.alive or (metadata and metadata.has_run))
        is_forgotten = bool(disk and (disk.deleted_at or disk.machine_id != self._machine.id))
        is_purged = bool(environment and environment.deleted_at and not environment.purge_at)
        if not environment or is_forgotten or not (disk or has_run) or (is_purged and not disk):
            return _unknown(found)
        owner = session.get_one(Person, environment.owner_id)
        step = partial(Step, environment=f"{owner.name}/{environment.name}")
        latest = found.alive.start_id if found.alive else metadata and metadata.start_id
        start = session.get(Start, latest) if latest else None
        if disk and (not latest or (start and start.ended_at)):
            text = "Its deletion was in progress, and continues." if disk.delete_asked_at else ""
            return step("ordered" if text else "same", text=text)
        if disk and disk.copy_of and not has_run:
            return step("same", text="", take=partial(self._forget, disk, False))
        if metadata and not start and metadata.owner_uid != owner.uid:
            unknown = _unknown(found)
            take = partial(self._forget, disk, True) if disk else unknown.take
            return Step("unknown", unknown.environment, f"It was handed over. {unknown.text}", take)
        metadata = metadata or self._as_stored(environment, owner, str(latest))
        kind, text = _verdict(found, metadata, environment, disk, start)
        there = (self._lab, session, self._machine.id, found, metadata, environment)
        kind = "same" if owner.id == NOBODY else kind
        return step(kind, text=text, take=partial(adoption.take_in, *there))

    def _of_missing(self, disk: Disk) -> Step:
        session = self._session
        environment = session.get_one(Environment, disk.environment_id)
        owner = session.get_one(Person, environment.owner_id)
        step = partial(Step, environment=f"{owner.name}/{environment.name}")
        start = session.get(Start, environment.start_id) if environment.start_id else None
        others = select(col(ReportedDisk.found)).where(ReportedDisk.machine_id != disk.machine_id)
        is_elsewhere = any(
            other.papers.environment_id == environment.id and (other.alive or other.papers.has_run)
            for other in session.exec(others)
            if other and other.papers
        )
        if start and start.disk_id == disk.id and start.is_held_back and not disk.made_at:
            return step("same", text="")
        is_only_disk = not (disk.copy_of or disk.delete_asked_at or is_elsewhere)
        latest = snapshot_records.latest(session, environment.id)
        # A purge removes the snapshots too. So if one is left, the machine has lost the disk.
        if is_only_disk and latest and not environment.delete_asked_at:
            text = f'Its disk is gone. Its next start makes one from the snapshot "{latest.name}".'
            take = partial(adoption.fall_back, self._lab, session, disk, latest)
            return step("gone", text=text, take=take)
        take = partial(self._forget, disk, is_only_disk)
        text = "Its disk is gone, probably deleted after the backup. Accepting removes the record."
        is_news = is_only_disk and not environment.deleted_at
        return step("gone" if is_news else "same", text=text, take=take)

    def _recall(self, found: ListedDisk, metadata: DiskMetadata) -> None:
        lab, session = self._lab, self._session
        environment = adoption.new_environment(lab, metadata, metadata.environment_id)
        environment.owner_id = loans.ensure_account(lab, session).id
        adoption.take_in(lab, session, self._machine.id, found, metadata, environment)

    def _as_stored(self, environment: Environment, owner: Person, start_id: str) -> DiskMetadata:
        """Rebuild a disk's lost metadata from the database."""
        start = self._session.get(Start, environment.start_id or "")
        lease = start and self._session.get(Lease, start.lease_id)
        return DiskMetadata(
            **environment.model_dump(include={"name", "spec", "host_key"}),
            environment_id=environment.id,
            start_id=start_id,
            owner_name=owner.name,
            owner_uid=owner.uid,
            cards=tuple(lease.cards) if lease else (),
        )


def _unknown(found: ListedDisk) -> Step:
    metadata, state = found.papers, "keeps running" if found.alive else "is kept"
    name = f"{metadata.owner_name}/{metadata.name}" if metadata else found.disk_id
    return Step("unknown", name, f"It is not in the backup. It {state}, and is listed as a stray.")


def _verdict(
    found: ListedDisk,
    metadata: DiskMetadata,
    environment: Environment,
    disk: Disk | None,
    start: Start | None,
) -> tuple[Kind, str]:
    state = "is running" if found.alive else "is stopped"
    if not disk or disk.copy_of:
        return "moved", f"It moved to this machine after the backup, and {state}."
    if not start:
        return "started" if found.alive else "ended", f"It started after the backup, and {state}."
    if not found.alive:
        return "ended", "It stopped after the backup. Its disk is kept."
    if start.wanted is Wanted.STOPPED:
        verb = "delete" if environment.delete_asked_at else "stop"
        text = f"It is running, but the backup has a {verb} request for it."
        return "ordered", f"{text} Accepting the restore will {verb} it."
    if metadata.spec != environment.spec:
        return "changed", "It was resized after the backup, and keeps its new size."
    return "same", ""


class Difference(BaseModel):
    machine: str
    environment: str
    kind: Kind
    text: str


class Review(BaseModel):
    backed_up_at: datetime | None
    """The time of the backup, for as long as the whole lab waits for an admin."""
    reported: list[str]
    """Machines on hold that have said what they have."""
    unheard: list[str]
    """Machines that have not reported. They stay on hold."""
    differences: list[Difference]
    access: access_recovery.AccessView


def show(lab: Lab, actor: Actor) -> Review:
    actor.must_be_admin("review a restore")
    with lab.database.read() as session:
        heard, review = _begin(session)
        review.differences = list(_compare(lab, session, heard, apply=False))
        return review


def accept(lab: Lab, actor: Actor) -> Review:
    """Accept the differences of the machines that have reported, and return them."""
    actor.must_be_admin("accept a restore")
    with write_transaction(lab, actor) as session:
        heard, review = _begin(session)
        topics.announce(session, *(topics.machine(machine.id) for machine in heard))
        waiting = _mark_waiting(lab, session, heard)
        review.differences = list(_compare(lab, session, heard, apply=True))
        for machine in heard:
            known = select(Disk.id).filter_by(machine_id=machine.id, deleted_at=None)
            reported = delete(ReportedDisk).where(col(ReportedDisk.machine_id) == machine.id)
            session.exec(reported.where(col(ReportedDisk.disk_id).in_(known)))
            machine.is_on_hold = machine.has_listed = False
            adoption.keep_trash_anew(lab, session, machine.id)
            is_there = Start.machine_id == machine.id
            for allocation in allocations.present(session, is_there, *allocations.AT_WORK):
                guarantee_again(lab, session, allocation)
        _end_marked(lab, session, waiting)
        restore_hold.let_time_go_on(session)
        # Before the machines hear anything, since a block may have come from the access record.
        departures.stop_remaining_work(lab, session)
        access_recovery.after_acceptance(lab, session)
        review.access.is_confirmed = not restore_hold.is_access_unconfirmed(session)
        detail = f"Differences: {len(review.differences)}."
        audit.record(lab, session, actor, "restore.accept", ", ".join(review.reported), detail)
        topics.announce(session, topics.CAPACITY, topics.ALL_MACHINES)
        return review


def _compare(lab: Lab, session: Session, heard: list[Machine], apply: bool) -> Iterator[Difference]:
    for machine in heard:
        for kind, name, text, take in Comparison(lab, session, machine).steps():
            if apply:
                take()
            if kind != "same":
                yield Difference(machine=machine.name, environment=name, kind=kind, text=text)


def _begin(session: Session) -> tuple[list[Machine], Review]:
    held = present(session, Machine.is_on_hold)
    heard = [machine for machine in held if machine.has_listed]
    return heard, Review(
        backed_up_at=restore_hold.backed_up_at(session),
        reported=[machine.name for machine in heard],
        unheard=[machine.name for machine in held if not machine.has_listed],
        differences=[],
        access=access_recovery.view_of(session),
    )


_LOST = (
    "It was lost when the lab was restored from a backup. It had not begun at the backup, and may "
    "have run since. Check for its results, and submit it again if they are missing."
)


def _mark_waiting(lab: Lab, session: Session, heard: Sequence[Machine]) -> list[Task]:
    """Mark the tasks that had not begun at the backup. They may have run since, and run only once.

    Call this before the machines' reported disks are adopted, and `_end_marked` after that.
    Adopting them ends some runs, and runs that depend on those must not count as skipped.
    """
    alive = {key for machine in heard for key in _running_environments(session, machine)}
    # Only its machine can say what became of a start that was ordered there.
    elsewhere = select(Start.environment_id).where(
        col(Start.ended_at).is_(None),
        col(Start.is_held_back).is_(False),
        col(Start.machine_id).not_in([machine.id for machine in heard]),
    )
    undecided = set(session.exec(elsewhere))
    waiting = select(Task).where(
        col(Task.submission_id) <= restore_hold.last_run(session),
        col(Task.began_at).is_(None),
        col(Task.ended_at).is_(None),
    )
    tasks = [task for task in session.exec(waiting) if task.environment_id not in undecided]
    for task in tasks:
        if task.ending is Ending.OPEN and task.environment_id not in alive:
            task.ending, task.detail = Ending.LOST, _LOST
            task.ended_at = None if task.environment_id else lab.now()
    return tasks


def _end_marked(lab: Lab, session: Session, tasks: Sequence[Task]) -> None:
    """End the tasks that no machine is running, and notify their owners."""
    lost: defaultdict[str, set[int]] = defaultdict(set)
    for task in tasks:
        if not task.ended_at:
            _stop_unless_running(lab, session, task)
        if task.ending is Ending.LOST and task.submission_id:
            lost[task.owner_id].add(task.submission_id)
    for owner_id, run_ids in lost.items():
        for run_id in sorted(run_ids):
            completion.complete_if_ended(lab, session, run_id)
        _notify_owner(lab, session, session.get_one(Person, owner_id), sorted(run_ids))


def _running_environments(session: Session, machine: Machine) -> Iterator[str]:
    for row in reported_disks.on(session, machine.id):
        found = row.found
        if found and found.alive and (known := found.papers or session.get(Disk, row.disk_id)):
            yield known.environment_id


def _stop_unless_running(lab: Lab, session: Session, task: Task) -> None:
    starts = select(Start).where(Start.environment_id == task.environment_id)
    start = session.exec(starts.where(col(Start.ended_at).is_(None))).first()
    if start and start.ran_at:
        if task.ending is Ending.OPEN:
            return
        # Its disk may hold results, so it must not be cleared away as one that was never used.
        task.began_at = start.ran_at
    endings.stop(lab, session, task, Ending.LOST, _LOST)


def _notify_owner(lab: Lab, session: Session, owner: Person, run_ids: Sequence[int]) -> None:
    named = first_few([str(run_id) for run_id in run_ids], 20)
    text = (
        "The lab was restored from a backup. These runs, or some of their tasks, had not begun "
        f"when the backup was made: {named}. They may have run since, so Labyard does not start "
        "them again. Check for their results, and submit again what is missing. To see them: "
        "labyard runs list"
    )
    notify(lab, session, owner, "runs-restored", "Check your runs after a restore", text)
