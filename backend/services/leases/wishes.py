"""An environment that wants room, in the allocator's terms."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlmodel import Session, col, select

from backend.allocator.model import Request
from backend.protocol.spec import Spec
from backend.services.datasets import access
from backend.services.lab import Lab
from backend.store.tables import Disk, Environment, Lease, Person, Reservation, Start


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
    return Wish(environment, owner, duration, request)


def disk_of(session: Session, environment: Environment) -> Disk | None:
    """The one that ties it to a machine. That of a start which still waits does not."""
    ordered = select(Start.disk_id).where(Start.environment_id == environment.id)
    return session.exec(
        select(Disk)
        .where(col(Disk.id).in_(ordered.where(col(Start.is_held_back).is_(False))))
        .where(col(Disk.delete_asked_at).is_(None))
    ).first()


def _booked_on(session: Session, environment: Environment) -> str | None:
    return session.exec(
        select(Lease.machine_id)
        .join(Reservation, col(Reservation.id) == Lease.reservation_id)
        .where(Reservation.environment_id == environment.id, col(Lease.released_at).is_(None))
    ).first()
