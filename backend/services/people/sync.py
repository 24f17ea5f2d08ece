"""Asks the directory about everyone who has been here, and shuts out those who have left.

Each is looked up alone. So a university's directory costs no more than a lab's, and nobody counts
as gone for being absent from a list that was cut short.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import takewhile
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
from backend.services.people import adoption, standing
from backend.store.tables import Person, Source

if TYPE_CHECKING:
    from backend.identity.directory.reading import Reading

log = logging.getLogger(__name__)

_TOO_MANY_TO_BE_ALL = 3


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
    if lab.settings.ldap:
        seconds = lab.settings.ldap.sync_every.total_seconds()
        await lab.repeat(_pass_unless_down, seconds, "The sync with the directory failed")


def _pass_unless_down(lab: Lab) -> None:
    try:
        one_pass(lab)
    except NoAnswer:
        log.warning("The directory is down, so everyone stays as they are.")


def one_pass(lab: Lab) -> SyncView:
    """Raises NoAnswer if no server could be read to the end."""
    assert lab.directory
    return lab.directory.ask(lambda reading: _read_all(lab, reading))


def _read_all(lab: Lab, reading: "Reading") -> SyncView:
    settings = lab.settings.ldap
    assert settings
    reading.must_show_people()
    with lab.database.read() as session:
        people = session.exec(select(Person).where(Person.source == Source.DIRECTORY)).all()
    leaving: list[Person] = []

    def keep_or_note(person: Person) -> None:
        entry = _entry_of(reading, person)
        if person.barred or (entry and not standing.bar_on(settings, entry)):
            _bring_up_to_date(lab, person, entry)
        else:
            leaving.append(person)

    def look_again(person: Person) -> None:
        _bring_up_to_date(lab, person, _entry_of(reading, person))

    unclear = _for_each(lab, people, keep_or_note)
    if len(leaving) == sum(not person.barred for person in people) >= _TOO_MANY_TO_BE_ALL:
        raise NoAnswer(
            f"By {reading.connection.url}, all {len(leaving)} people have left at once. That is "
            "taken as a slip in the settings or the directory. If it is true, block them."
        )
    unclear += _for_each(lab, leaving, look_again)
    return SyncView(checked=len(people) - len(unclear), unclear=unclear)


def _for_each(lab: Lab, people: Sequence[Person], step: Callable[[Person], None]) -> list[str]:
    """Return a sentence for each with whom it failed. No entry can keep others from their turn."""
    unclear = []
    for person in takewhile(lambda _: not lab.changes.closed, people):
        try:
            step(person)
        except PartAnswer as error:
            unclear.append(f"{person.name} is left as before. {error}")
            log.warning("%s", unclear[-1])
        except NoAnswer:
            raise
        except Exception:
            unclear.append(f"{person.name} is left as before, by a fault. See the portal's log.")
            log.exception("%s", unclear[-1])
    return unclear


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
