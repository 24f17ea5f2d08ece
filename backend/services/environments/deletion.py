"""An environment is gone, and its name free, once every copy of its disk is."""

from datetime import datetime

from sqlmodel import Session, col, delete, select, update

from backend.services import topics
from backend.services.clusters import membership
from backend.services.lab import Lab
from backend.services.leases import ending
from backend.store.changes import announce
from backend.store.tables import BootLog, Disk, Environment, Reservation


def begin_deletion(lab: Lab, session: Session, environment: Environment) -> None:
    """A reservation that was to start it keeps its room."""
    now = lab.now()
    environment.delete_asked_at = environment.delete_asked_at or now
    ending.stop(lab, session, environment)
    naming = update(Reservation).where(col(Reservation.environment_id) == environment.id)
    session.exec(naming.values(environment_id=None, made_environment=False))
    for disk in _disks_left(session, environment):
        disk.delete_asked_at = disk.delete_asked_at or now
        announce(session, topics.orders(disk.machine_id))
    finish_deletion(session, environment, now)


def finish_deletion(session: Session, environment: Environment, now: datetime) -> None:
    if environment.delete_asked_at and not _disks_left(session, environment):
        # The row stays, as history for its starts and leases.
        environment.deleted_at, environment.host_key = now, ""
        membership.leave(session, environment, now)
        session.exec(delete(BootLog).where(col(BootLog.environment_id) == environment.id))


def _disks_left(session: Session, environment: Environment) -> list[Disk]:
    disks = select(Disk).where(Disk.environment_id == environment.id)
    return list(session.exec(disks.where(col(Disk.deleted_at).is_(None))))
