"""Stores people's Kerberos tickets, so that machines can open Kerberized NFS for them."""

import base64
import logging

from sqlalchemy import bindparam
from sqlmodel import Session, col, select

from backend.protocol import messages
from backend.services.accounts.transactions import write_transaction
from backend.services.core import Actor, Lab, audit, topics
from backend.store.tables import Person, Source, StoredTicket
from backend.tickets import NoTicket, Ticket

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_RENEWALS = 30
_OF_PEOPLE = (
    select(StoredTicket)
    .where(col(StoredTicket.person_id).in_(bindparam("ids")))
    .order_by(StoredTicket.person_id)
)


def store(lab: Lab, actor: Actor, cache: bytes | None) -> None:
    """Store a ticket, unless the one that is already stored lasts longer."""
    try:
        ticket = Ticket.read(cache or b"")
    except NoTicket:
        return
    with write_transaction(lab, actor) as session:
        stored = session.get(StoredTicket, actor.id)
        if not stored or ticket.lapses_at > stored.lapses_at or stored.expires_at <= lab.now():
            _save(lab, session, actor.id, ticket)
            until = f"Until {ticket.lapses_at:%Y-%m-%d %H:%M} UTC."
            audit.record(lab, session, actor, "ticket.hold", actor.name, until)


def store_for_password(lab: Lab, actor: Actor, password: str) -> None:
    """Get a ticket with the password. A failure does not affect the sign-in."""
    if not lab.realm or not lab.realm.settings.hold_tickets:
        return
    with lab.database.read() as session:
        person = session.get_one(Person, actor.id)
    if person.source is Source.DIRECTORY:
        principal = f"{person.principal_name or person.name}@{lab.realm.settings.realm}"
        try:
            store(lab, actor, Ticket.for_password(principal, password).cache)
        except NoTicket as error:
            log.warning("No ticket is held for %s: %s", actor.name, error)


def for_machine(
    lab: Lab, session: Session, owners: dict[str, messages.Owner]
) -> list[messages.StoredTicket]:
    """`owners` are the people with an environment on the machine, by id."""
    if not lab.realm or not lab.realm.settings.hold_tickets:
        return []
    return [
        messages.StoredTicket(
            uid=owners[row.person_id].uid,
            gid=owners[row.person_id].gid,
            cache=base64.b64encode(lab.keys.seal.decrypt(row.sealed)).decode(),
        )
        for row in session.exec(_OF_PEOPLE, params={"ids": list(owners)})
    ]


async def renewal_loop(lab: Lab) -> None:
    """Renew tickets for starts that come days after a sign-in. Machines renew their own copies."""
    if lab.realm and lab.realm.settings.hold_tickets:
        await lab.repeat(renew_those_due, _SECONDS_BETWEEN_RENEWALS, "Tickets were not renewed")


def renew_those_due(lab: Lab) -> None:
    with lab.database.read() as session:
        rows = session.exec(select(StoredTicket).where(StoredTicket.expires_at > lab.now())).all()
    for row in rows:
        ticket = Ticket.read(lab.keys.seal.decrypt(row.sealed))
        if not ticket.is_due(lab.now()) or lab.changes.closed:
            continue
        try:
            renewed = ticket.renewed()
        except NoTicket as error:
            log.warning("A ticket was not renewed: %s", error)
            continue
        with lab.database.write() as session:
            # Skip it if the owner has signed in again meanwhile, or was blocked.
            current = session.get(StoredTicket, row.person_id)
            if current and current.sealed == row.sealed:
                _save(lab, session, row.person_id, renewed)


def _save(lab: Lab, session: Session, person_id: str, ticket: Ticket) -> None:
    sealed = lab.keys.seal.encrypt(ticket.cache).decode()
    session.merge(
        StoredTicket(
            person_id=person_id,
            sealed=sealed,
            expires_at=ticket.expires_at,
            lapses_at=ticket.lapses_at,
        )
    )
    topics.announce(session, *topics.machines_of_person(session, person_id))
