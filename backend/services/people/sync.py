"""Asks the directory about everyone who has been here, and shuts out those who have left.

Each is looked up alone. So a university's directory costs no more than a lab's, and nobody counts
as gone for being absent from a list that was cut short.
"""

import asyncio
import logging
from contextlib import suppress
from typing import TYPE_CHECKING

from pydantic import BaseModel
from sqlmodel import select

from backend.identity.directory.entries import Entry
from backend.identity.errors import NoAnswer, PartAnswer
from backend.services import audit
from backend.services.acting import change
from backend.services.actors import Actor
from backend.services.errors import Conflict, NotSignedIn, Unavailable
from backend.services.lab import Lab
from backend.services.people import adoption
from backend.store.tables import Person, Source

if TYPE_CHECKING:
    from backend.identity.directory.reading import Reading

log = logging.getLogger(__name__)


class SyncView(BaseModel):
    checked: int
    unclear: list[str]
    """A sentence for each person who was left as they were."""


def sync_now(lab: Lab, actor: Actor) -> SyncView:
    actor.must_be_admin("sync with the directory")
    if not lab.directory:
        raise Conflict("This lab has no directory: [ldap] is not set.", "no_directory")
    with change(lab, actor) as session:
        audit.record(lab, session, actor, "directory.sync")
    try:
        return one_pass(lab)
    except NoAnswer as error:
        raise Unavailable(f"The directory is down. {error}", "directory_down") from None


async def keep_in_step(lab: Lab) -> None:
    """Runs for as long as the portal does."""
    if not lab.settings.ldap:
        return
    with lab.changes.watch() as watch:
        while True:
            try:
                await asyncio.to_thread(one_pass, lab)
            except NoAnswer:
                log.warning("The directory is down, so everyone stays as they are.")
            except Exception:
                log.exception("The sync with the directory failed")
            if not await watch.wait(lab.settings.ldap.sync_every.total_seconds()):
                return


def one_pass(lab: Lab) -> SyncView:
    """Raises NoAnswer if no server could be read to the end."""
    assert lab.directory
    return lab.directory.ask(lambda reading: _read_all(lab, reading))


def _read_all(lab: Lab, reading: "Reading") -> SyncView:
    reading.must_show_people()
    with lab.database.read() as session:
        people = session.exec(select(Person).where(Person.source == Source.DIRECTORY)).all()
    unclear = []
    for person in people:
        if lab.changes.closed:
            break
        try:
            _bring_up_to_date(lab, person, _entry_of(reading, person))
        except PartAnswer as error:
            unclear.append(f"{person.name} is left as before. {error}")
            log.warning("%s", unclear[-1])
    return SyncView(checked=len(people) - len(unclear), unclear=unclear)


def _entry_of(reading: "Reading", person: Person) -> Entry | None:
    if person.entry_id and (entry := reading.with_id(person.entry_id)):
        return entry
    entry = reading.named(person.name)
    return entry if entry and entry.identity and entry.identity.uid == person.uid else None


def _bring_up_to_date(lab: Lab, person: Person, entry: Entry | None) -> None:
    if entry:
        with suppress(NotSignedIn):
            adoption.adopt(lab, entry)
    elif person.barred != adoption.GONE:
        with lab.database.write() as session:
            adoption.bar(lab, session, session.get_one(Person, person.id), adoption.GONE)
