"""Everything that should exist on one machine."""

from sqlmodel import col, select

from backend.connect.keys import public_line
from backend.protocol.messages import Orders, StartOrder
from backend.services import enrolment
from backend.services.actors import Agent
from backend.services.lab import Lab
from backend.store.tables import Disk, Environment, Start


def current(lab: Lab, agent: Agent) -> Orders:
    authority = public_line(lab.keys.authority)
    with lab.database.read() as session:
        # A long poll may outlast its credential, and orders hold host keys.
        enrolment.machine_with(session, agent.credential_digest)
        rows = session.exec(
            select(Start, Environment, Disk)
            .join(Environment, col(Environment.id) == Start.environment_id)
            .join(Disk, col(Disk.id) == Start.disk_id)
            .where(Start.machine_id == agent.machine_id, col(Start.ended_at).is_(None))
            .order_by(col(Start.created_at), Start.id)
        )
        starts = tuple(
            StartOrder(
                id=start.id,
                wanted=start.wanted,
                has_run=start.ran_at is not None,
                environment_id=environment.id,
                name=environment.name,
                owner=start.owner,
                spec=environment.spec,
                disk_id=disk.id,
                disk_is_new=disk.made_at is None,
                host_key=environment.host_key,
                authority=authority,
            )
            for start, environment, disk in rows
        )
        unwanted = session.exec(
            select(Disk.id)
            .where(Disk.machine_id == agent.machine_id, col(Disk.deleted_at).is_(None))
            .where(col(Disk.delete_asked_at).is_not(None))
        )
        # A disk goes only after the last start on it has ended.
        to_delete = set(unwanted) - {start.disk_id for start in starts}
    return Orders(lab_id=lab.id, starts=starts, disks_to_delete=tuple(sorted(to_delete)))
