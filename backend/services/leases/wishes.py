"""An environment that wants room, in the allocator's terms."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from sqlmodel import Session, col, select

from backend.allocator.model import Request
from backend.protocol.spec import Spec
from backend.services import capacity
from backend.services.datasets import access
from backend.services.lab import Lab
from backend.services.moves.copies import copy_of, disk_of, is_enough
from backend.store.tables import Disk, Environment, Lease, Machine, Person, Reservation


@dataclass(frozen=True)
class Wish:
    environment: Environment | None
    """None for a question alone."""
    owner: Person
    duration: timedelta | None
    request: Request


def wish_of(
    lab: Lab, session: Session, environment: Environment, duration: timedelta | None
) -> Wish:
    owner = session.get_one(Person, environment.owner_id)
    return wish_for(lab, session, owner, environment.spec, duration, environment)


def wish_for(
    lab: Lab,
    session: Session,
    owner: Person,
    spec: Spec,
    duration: timedelta | None,
    environment: Environment | None = None,
    start: datetime | None = None,
) -> Wish:
    start, settings = start or lab.now(), lab.settings.environments
    disk = disk_of(session, environment) if environment else None
    if environment:  # That is its owner's choice, and no reservation's.
        spec = spec.model_copy(update={"move_scratch": environment.spec.move_scratch})
    rights = access.rights_of(lab, session, owner, access.all_datasets(session))
    request = Request(
        spec,
        start,
        start + (duration or settings.default_duration),
        disk_on=disk.machine_id if disk else None,
        datasets=tuple(access.mounted_for(spec, rights)),
        # A disk knows where its home is, and its start says if that cannot be opened.
        home=owner.home if settings.home != "own" and not disk else None,
        is_open=duration is None,
        prefers=_booked_on(session, environment) if environment and not disk else None,
    )
    if environment and disk:
        request = _free_to_move(lab, session, request, disk, copy_of(session, environment))
    return Wish(environment, owner, duration, request)


def _free_to_move(
    lab: Lab, session: Session, request: Request, disk: Disk, copy: Disk | None
) -> Request:
    """Only a machine that is heard can send a disk. A copy that is whole needs it no more."""
    found = session.get_one(Machine, disk.machine_id).inventory
    may_move = bool(disk.made_at) and capacity.is_heard(lab, session, disk.machine_id)
    will_do = copy and is_enough(copy, request.spec.move_scratch)
    return replace(
        request,
        may_move=may_move,
        architecture=found.architecture if found else "",
        copy_on=copy.machine_id if copy and will_do and (may_move or copy.made_at) else None,
    )


def _booked_on(session: Session, environment: Environment) -> str | None:
    return session.exec(
        select(Lease.machine_id)
        .join(Reservation, col(Reservation.id) == Lease.reservation_id)
        .where(Reservation.environment_id == environment.id, col(Lease.released_at).is_(None))
    ).first()
