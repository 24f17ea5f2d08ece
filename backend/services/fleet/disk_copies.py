"""An environment has one disk. A copy replaces it once a start has run on the copy.

If the disk's machine is being retired, a complete copy is enough. A copy is made from a stopped
disk, and is dropped by the transaction that orders a start on any other disk. So a copy that exists
is never out of date.
"""

import re
import secrets
from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import bindparam
from sqlmodel import Session, col, select

from backend.protocol.quantities import first_few
from backend.services.core import topics
from backend.store.tables import Disk, Environment, Image, Machine, Snapshot, Start

IS_ORIGINAL = (col(Disk.copy_of).is_(None), col(Disk.delete_asked_at).is_(None))
_REPLACES = (col(Disk.copy_of).is_not(None), col(Disk.delete_asked_at).is_(None))
IS_COPY = (*_REPLACES, col(Disk.snapshot_id).is_(None))
IS_RESTORING = (*_REPLACES, col(Disk.snapshot_id).is_not(None))

_ORDERED = select(Start.disk_id).where(
    col(Start.environment_id).in_(bindparam("ids")), col(Start.is_held_back).is_(False)
)
_ORIGINALS = select(Disk).where(col(Disk.id).in_(_ORDERED), *IS_ORIGINAL)
_COPIES = select(Disk).where(col(Disk.environment_id).in_(bindparam("ids")), *IS_COPY)

# Instructions that compilers and libraries use. Linux's other flags concern the kernel alone.
_FOR_PROGRAMS = re.compile(
    r"s?sse.*|avx.*|amx.*|fma4?|f16c|bmi\d|v?aes|sha.*|gfni|v?pclmulqdq|popcnt|abm|adx|movbe|xop"
    r"|sve.*|asimd.*|bf16|i8mm|atomics|fphp"
)


def disk_of(session: Session, environment: Environment) -> Disk | None:
    return disks_of(session, [environment.id]).get(environment.id)


def disks_of(session: Session, environment_ids: Sequence[str]) -> dict[str, Disk]:
    """The disk of a first start that is still pending does not count yet."""
    return {
        disk.environment_id: disk
        for disk in session.exec(_ORIGINALS, params={"ids": environment_ids})
    }


def copy_of(session: Session, environment: Environment) -> Disk | None:
    return copies_of(session, [environment.id]).get(environment.id)


def copies_of(session: Session, environment_ids: Sequence[str]) -> dict[str, Disk]:
    return {
        disk.environment_id: disk for disk in session.exec(_COPIES, params={"ids": environment_ids})
    }


def is_enough(copy: Disk, with_scratch: bool) -> bool:
    return copy.has_scratch or not with_scratch


def provide(
    session: Session, disk: Disk, machine_id: str, with_scratch: bool, now: datetime
) -> Disk:
    """Return the disk itself, or a copy on that machine. Any other copy is dropped."""
    copy = copy_of(session, session.get_one(Environment, disk.environment_id))
    if copy and copy.machine_id == machine_id and is_enough(copy, with_scratch):
        return copy
    if copy:
        drop(session, copy, now)
    if machine_id == disk.machine_id:
        return disk
    copy = Disk(
        environment_id=disk.environment_id,
        machine_id=machine_id,
        size_bytes=disk.size_bytes,
        created_at=now,
        copy_of=disk.id,
        secret=secrets.token_urlsafe(),
        has_scratch=with_scratch,
    )
    session.add(copy)
    announce_both(session, copy)
    return copy


def drop(session: Session, copy: Disk, now: datetime) -> None:
    copy.delete_asked_at = copy.delete_asked_at or now
    announce_both(session, copy)


def take_over(session: Session, copy: Disk, now: datetime) -> None:
    """Make the copy the environment's disk, and order the old disk's deletion."""
    announce_both(session, copy)
    old = session.get_one(Disk, copy.copy_of)
    old.delete_asked_at = old.delete_asked_at or now
    copy.copy_of = copy.secret = copy.snapshot_id = None


def announce_both(session: Session, copy: Disk) -> None:
    machines = copy.machine_id, session.get_one(Disk, copy.copy_of).machine_id
    topics.announce(session, topics.CAPACITY, *map(topics.machine, machines))


def cpu_warning_for_image(session: Session, environment: Environment, machine_id: str) -> str:
    """A snapshot or a saved image is a copy of a disk too, so it gets the warning of a move."""
    origin = environment.spec.origin
    if key := environment.snapshot_id or (origin and origin.snapshot and origin.snapshot.id):
        taken_on = session.exec(select(Machine).join(Snapshot).where(Snapshot.id == key)).first()
        return cpu_warning(taken_on, session.get_one(Machine, machine_id)) if taken_on else ""
    if not (origin and origin.digest):
        return ""
    saved = select(col(Image.origin), Machine).where(Machine.id == Image.machine_id)
    for stored, saved_on in session.exec(saved.where(Image.owner_id == environment.owner_id)).all():
        if stored == origin:
            return cpu_warning(saved_on, session.get_one(Machine, machine_id))
    return ""


def cpu_warning(old: Machine, new: Machine) -> str:
    if not (old.inventory and new.inventory):
        return ""
    missing = set(old.inventory.cpu_flags) - set(new.inventory.cpu_flags)
    if not (lost := sorted(filter(_FOR_PROGRAMS.fullmatch, missing))):
        return ""
    return (
        f"Its machine's processor lacks {first_few(lost, 8)}. A program that was compiled on "
        f'"{old.name}" may end with "Illegal instruction". Build it again.'
    )
