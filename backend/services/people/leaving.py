"""What happens when someone is shut out, by an admin or by the directory."""

from sqlmodel import Session, col, delete, or_, select

from backend.services import topics
from backend.services.environments import runs
from backend.services.lab import Lab
from backend.services.leases import ending
from backend.services.reservations import records, release
from backend.store.changes import announce
from backend.store.tables import (
    Credential,
    Environment,
    HeldTicket,
    Person,
    QueueEntry,
    Reservation,
    Share,
    SshKey,
)


def shut_out(lab: Lab, session: Session, person: Person) -> None:
    """Every way in ends, and every guarantee and wait. What runs runs on, and their disks stay."""
    now = lab.now()
    session.exec(delete(Credential).where(col(Credential.person_id) == person.id))
    session.exec(delete(SshKey).where(col(SshKey.person_id) == person.id))
    session.exec(delete(HeldTicket).where(col(HeldTicket.person_id) == person.id))

    # A colleague in their environment acts as them.
    theirs = select(Environment.id).where(Environment.owner_id == person.id)
    to_or_from = or_(Share.person_id == person.id, col(Share.environment_id).in_(theirs))
    losing = {person.id}
    for share in session.exec(select(Share).where(to_or_from)).all():
        losing.add(share.person_id)
        session.delete(share)

    for booking in records.present(session, Reservation.owner_id == person.id):
        release.end(lab, session, booking, "its reservation was cancelled")
    queued = select(Environment).join(QueueEntry).where(Environment.owner_id == person.id)
    for environment in session.exec(queued).all():
        ending.stop(lab, session, environment)
    for run in runs.present(session, Environment.owner_id == person.id):
        if run.start.is_held_back:
            ending.stop(lab, session, run.environment)
        # Not even a group's reservation holds room for them.
        run.lease.starts_at, run.lease.draws_on = min(run.lease.starts_at, now), None
        run.lease.guaranteed_until = min(run.lease.guaranteed_until, now)
        run.lease.note, run.lease.own_until = "its owner may not use this lab", None
    announce(
        session, topics.ROOM, *map(topics.access, losing), *topics.orders_about(session, person.id)
    )
