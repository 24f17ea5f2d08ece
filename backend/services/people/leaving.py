"""What happens when someone is shut out, by an admin or by the directory."""

from sqlmodel import Session, col, delete, or_, select

from backend.services import topics
from backend.services.lab import Lab
from backend.store.changes import announce
from backend.store.tables import Credential, Environment, HeldTicket, Lease, Person, Share, SshKey


def shut_out(lab: Lab, session: Session, person: Person) -> None:
    """Every way in ends, and every guarantee. Their environments run on, and their disks stay."""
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

    held = select(Lease).where(Lease.person_id == person.id, col(Lease.released_at).is_(None))
    for lease in session.exec(held):
        lease.guaranteed_until = min(lease.guaranteed_until, now)
    announce(
        session, topics.ROOM, *map(topics.access, losing), *topics.orders_about(session, person.id)
    )
