"""Stored local groups, and everything that refers to a group by its name."""

import itertools
from collections.abc import Collection

from sqlmodel import Session, col, delete, select, update

from backend.services.accounts.notifications import notify
from backend.services.core import Lab, access_revision, audit, topics
from backend.services.core.actors import DIRECTORY
from backend.store.tables import (
    Audience,
    Lease,
    Membership,
    Person,
    PortShare,
    Quota,
    Reservation,
    Snapshot,
)

IS_LOCAL = col(Membership.is_local)


def members(session: Session, name: str) -> list[tuple[Membership, Person]]:
    """Return the members and teachers of a local group, by name."""
    query = select(Membership, Person).join(Person).where(IS_LOCAL, Membership.folded_name == name)
    return list(session.exec(query.order_by(Person.name)))


def local_among(session: Session, names: Collection[str]) -> list[str]:
    query = select(Membership.folded_name).where(IS_LOCAL, col(Membership.folded_name).in_(names))
    return sorted(session.exec(query.distinct()))


def is_in_use(session: Session, name: str) -> bool:
    """Whether a new group with this name would get something that was meant for another."""
    columns = (Membership.folded_name, Person.name, Quota.group, Reservation.group)
    if any(
        session.exec(select(col(name_in)).where(name_in == name)).first() for name_in in columns
    ):
        return True
    return any(_shared_with(session, name))


def note_change(session: Session, people: Collection[str]) -> None:
    """Call this when these people have joined or left a local group."""
    access_revision.note_change(session)
    topics.announce(session, topics.CAPACITY, *map(topics.access, people))


def rename(session: Session, name: str, new_name: str | None) -> None:
    """Rename a local group everywhere. Without a new name, delete it, its quotas and its shares."""
    note_change(session, [person.id for _, person in members(session, name)])
    is_member = IS_LOCAL, col(Membership.folded_name) == name
    if new_name:
        session.exec(
            update(Membership).where(*is_member).values(name=new_name, folded_name=new_name)
        )
        session.exec(update(Quota).where(col(Quota.group) == name).values(group=new_name))
    else:
        session.exec(delete(Membership).where(*is_member))
        session.exec(delete(Quota).where(col(Quota.group) == name))
    reserved = col(Lease.reservation_id).in_(
        select(Reservation.id).where(Reservation.group == name)
    )
    machines = session.exec(select(Lease.machine_id).where(reserved).distinct()).all()
    topics.announce(session, topics.QUOTAS, *map(topics.machine, machines))
    session.exec(update(Reservation).where(col(Reservation.group) == name).values(group=new_name))

    def renamed(audience: Audience | None) -> Audience | None:
        assert audience
        groups = (new_name if group == name else group for group in audience.groups)
        rest = audience.model_copy(update={"groups": tuple(filter(None, groups))})
        return None if rest == Audience() else rest

    snapshots, ports = _shared_with(session, name)
    for snapshot in snapshots:
        snapshot.shared_with = renamed(snapshot.shared_with)
    for port in ports:
        if audience := renamed(port.audience):
            port.audience = audience
        else:
            session.delete(port)


def free_names(lab: Lab, session: Session, names: Collection[str]) -> None:
    """Rename the local groups that have these names, which the directory now uses too."""
    for name in local_among(session, names):
        candidates = (
            f"{name}-local{number if number > 1 else ''}" for number in itertools.count(1)
        )
        new_name = next(x for x in candidates if x not in names and not is_in_use(session, x))
        teachers = [person for row, person in members(session, name) if row.is_teacher]
        rename(session, name, new_name)
        audit.record(lab, session, DIRECTORY, "group.rename", name, f'To "{new_name}".')
        subject = f'Your group "{name}" is now named "{new_name}"'
        text = (
            f'{subject}, because the lab\'s directory now has a group named "{name}". Your group '
            "keeps its members, reservations and shares."
        )
        for teacher in teachers:
            notify(lab, session, teacher, "group-renamed", subject, text)


def _shared_with(session: Session, name: str) -> tuple[list[Snapshot], list[PortShare]]:
    shared = session.exec(select(Snapshot).where(col(Snapshot.shared_with).is_not(None)))
    snapshots = [row for row in shared if row.shared_with and name in row.shared_with.groups]
    return snapshots, [
        row for row in session.exec(select(PortShare)) if name in row.audience.groups
    ]
