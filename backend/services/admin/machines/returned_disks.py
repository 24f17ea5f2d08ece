"""Gives owners the disks of a machine that was recovered from snapshots, and then came back."""

from itertools import count

from sqlmodel import Session, col, select

from backend.connect.keys import new_private_key
from backend.protocol.names import LONGEST_LABEL
from backend.services.accounts.notifications import notify
from backend.services.core import THE_PORTAL, Lab, audit
from backend.services.scheduler import adoption, stops
from backend.services.scheduler.deletion import begin_deletion
from backend.services.workloads.environments import records
from backend.store.columns import new_id
from backend.store.tables import Disk, Environment, Machine, Person, ReportedDisk

_RETURNED = (
    select(ReportedDisk, Disk, Machine)
    .select_from(ReportedDisk)
    .join(Disk, col(Disk.id) == ReportedDisk.disk_id)
    .join(Machine, col(Machine.id) == ReportedDisk.machine_id)
    .where(Disk.is_left_behind, col(Machine.is_on_hold).is_(False))
    .where(col(ReportedDisk.found).is_not(None), col(ReportedDisk.delete_asked_at).is_(None))
)


def give_back(lab: Lab, session: Session) -> None:
    """Each becomes a stopped environment. One that has nothing new goes to the trash."""
    for reported, disk, machine in session.exec(_RETURNED).all():
        recovered = session.get_one(Environment, disk.environment_id)
        owner, is_newer = session.get_one(Person, recovered.owner_id), not disk.snapshot_id
        name = _free_name(session, recovered, "newer" if is_newer else "old")
        environment = Environment(
            owner_id=owner.id,
            name=name,
            spec=recovered.spec,
            duration_seconds=recovered.duration_seconds,
            host_key=new_private_key(),
            created_at=lab.now(),
        )
        _take_in(lab, session, reported, disk, environment)
        detail = f'It is the disk that "{recovered.name}" had on "{machine.name}".'
        audit.record(lab, session, THE_PORTAL, "environment.adopt", f"{owner.name}/{name}", detail)
        if not is_newer or recovered.delete_asked_at:
            begin_deletion(lab, session, environment)
            continue
        text = (
            f'Machine "{machine.name}" is back, with the disk that "{recovered.name}" had there. '
            f'That disk may have newer files than the snapshot from which "{recovered.name}" was '
            f'recovered. It is now a second environment, "{name}", which is stopped. Start it, or '
            f"copy what you need: labyard cp {name}:PATH . Then delete the environment that you "
            "no longer need."
        )
        notify(
            lab,
            session,
            owner,
            "disk-returned",
            f'The newer disk of "{recovered.name}" is back',
            text,
        )


def _free_name(session: Session, recovered: Environment, word: str) -> str:
    endings = (f"-{word}-{number}" if number > 1 else f"-{word}" for number in count(1))
    names = (recovered.name[: LONGEST_LABEL - len(end)].rstrip("-") + end for end in endings)
    return next(n for n in names if not records.is_name_taken(session, recovered.owner_id, n))


def _take_in(
    lab: Lab, session: Session, reported: ReportedDisk, disk: Disk, environment: Environment
) -> None:
    assert reported.found
    alive = reported.found.alive
    start_id = alive.start_id if alive else new_id()
    if alive:
        adoption.free_start_id(session, start_id)
    metadata = reported.found.papers
    if metadata:  # After a hand-over, the former owner's program must not start by itself.
        found = metadata.spec.with_startup_of(environment.spec)
        environment.spec = found.model_copy(update={"entrypoint": environment.spec.entrypoint})
    session.add(environment)
    session.flush()
    disk.environment_id, disk.machine_id = environment.id, reported.machine_id
    disk.delete_asked_at = disk.deleted_at = disk.snapshot_id = None
    disk.is_left_behind = False
    session.delete(reported)
    cards, placement = metadata.cards if metadata else (), "Its disk was found there."
    allocation = adoption.adopt_start(
        lab, session, environment, disk, start_id, environment.spec, cards, placement
    )
    stops.order_stop(session, allocation.start, "Its disk came back with its machine.")
    if not alive:
        stops.record_end(lab, session, allocation.start)
