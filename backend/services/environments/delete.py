from datetime import datetime

from sqlmodel import Session, col, select

from backend.protocol.messages import Wanted
from backend.services import audit, topics
from backend.services.acting import change
from backend.services.actors import Actor
from backend.services.environments import records
from backend.services.environments.view import EnvironmentView, view_of
from backend.services.lab import Lab
from backend.store.changes import announce
from backend.store.tables import Disk, Environment


def delete(lab: Lab, actor: Actor, name: str, owner: str | None = None) -> EnvironmentView:
    """The environment is gone, and its name free, once every copy of its disk is."""
    with change(lab, actor) as session:
        record = records.find(lab, session, actor, name, owner).must_allow("delete")
        environment, now = record.environment, lab.now()
        environment.delete_asked_at = environment.delete_asked_at or now
        record.start.wanted = Wanted.STOPPED
        for disk in _disks_left(session, environment):
            disk.delete_asked_at = disk.delete_asked_at or now
            announce(session, topics.orders(disk.machine_id))
        finish_deletion(session, environment, now)
        record.announce(session)
        audit.record(lab, session, actor, "environment.delete", record.full_name)
        return view_of(lab, actor, record)


def finish_deletion(session: Session, environment: Environment, now: datetime) -> None:
    if environment.delete_asked_at and not _disks_left(session, environment):
        # The row stays, as history for its starts and leases.
        environment.deleted_at, environment.host_key = now, ""


def _disks_left(session: Session, environment: Environment) -> list[Disk]:
    disks = select(Disk).where(Disk.environment_id == environment.id)
    return list(session.exec(disks.where(col(Disk.deleted_at).is_(None))))
