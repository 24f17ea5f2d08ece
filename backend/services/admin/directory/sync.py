"""Asks the directory about everyone who has been here, and stops the work of those who have left.

Each is looked up alone. So a university's directory costs no more than a lab's, and nobody counts
as gone for being absent from a list that was cut short.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, takewhile
from typing import TYPE_CHECKING

from pydantic import BaseModel, Field
from sqlmodel import col, select

from backend.identity.directory.entries import Entry, Group
from backend.identity.errors import IncompleteAnswer, NoAnswer
from backend.services.accounts import (
    account_status,
    departure_guard,
    directory,
    local_accounts,
    person_records,
)
from backend.services.accounts.departure_guard import HeldChange, Loss
from backend.services.accounts.directory import GONE
from backend.services.accounts.transactions import write_transaction
from backend.services.core import Actor, Conflict, Lab, NotSignedIn, Request, audit, restore_hold
from backend.services.core.errors import Unavailable
from backend.services.fleet.machine_cache import all_datasets
from backend.store.tables import Membership, Person, Source, SshKey

if TYPE_CHECKING:
    from backend.identity.directory.reader import Reader

log = logging.getLogger(__name__)


class DirectoryView(BaseModel):
    held: list[HeldChange]
    """Losses of access that wait for an admin's confirmation."""
    warning: str
    """Empty if the last sync succeeded and holds nothing back."""


class SyncView(DirectoryView):
    checked: int
    unclear: list[str]
    """A sentence for each person who was left as they were."""


class Confirmation(Request):
    people: list[str] = Field(max_length=100_000)
    """The user names of the people whose pending changes you confirm."""


def status(lab: Lab, actor: Actor) -> DirectoryView:
    actor.must_be_admin("see the state of the directory")
    if not lab.directory:
        return DirectoryView(held=[], warning="")
    with lab.database.read() as session:
        return _view_of(departure_guard.state_of(lab, session))


def sync_now(lab: Lab, actor: Actor) -> SyncView:
    _must_have_a_directory(lab, actor)
    with write_transaction(lab, actor) as session:
        audit.record(lab, session, actor, "directory.sync")
    return _sync_on_request(lab, ())


def confirm(lab: Lab, actor: Actor, request: Confirmation) -> SyncView:
    """The directory is asked again, so someone who is back by now loses nothing.

    Names for which nothing is held are ignored: another admin may have confirmed them.
    """
    _must_have_a_directory(lab, actor)
    names = {person_records.name_from(lab, name) for name in request.people}
    with write_transaction(lab, actor) as session:
        held = departure_guard.state_of(lab, session).held
        confirmed = {key: change.name for key, change in held.items() if change.name in names}
        audit.record(lab, session, actor, "directory.confirm", ", ".join(confirmed.values()))
    return _sync_on_request(lab, confirmed)


async def keep_syncing(lab: Lab) -> None:
    """Sync periodically, for as long as the portal runs."""
    if lab.settings.ldap:
        seconds = lab.settings.ldap.sync_every.total_seconds()
        await lab.repeat(_sync_unless_down, seconds, "The sync with the directory failed")


def sync_once(lab: Lab, confirmed: Collection[str] = ()) -> SyncView:
    """Sync everyone. Raise NoAnswer if no server could be read to the end."""
    assert lab.directory
    try:
        return lab.directory.ask(lambda reading: _Sync(lab, reading).run(confirmed))
    except NoAnswer as error:
        departure_guard.note_failure(lab, str(error))
        raise


def _must_have_a_directory(lab: Lab, actor: Actor) -> None:
    actor.must_be_admin("sync with the directory")
    if not lab.directory:
        raise Conflict("This lab has no directory: [ldap] is not set.", "no_directory")


def _sync_on_request(lab: Lab, confirmed: Collection[str]) -> SyncView:
    try:
        return sync_once(lab, confirmed)
    except NoAnswer as error:
        raise Unavailable(f"The directory is down. {error}", "directory_down") from None


def _sync_unless_down(lab: Lab) -> None:
    try:
        sync_once(lab)
    except NoAnswer:
        log.warning("The directory is down, so everyone stays as they are.")


def _view_of(state: departure_guard.State) -> DirectoryView:
    held = sorted(state.held.values(), key=lambda change: change.name)
    return DirectoryView(held=held, warning=departure_guard.warning_of(state))


class _Sync:
    def __init__(self, lab: Lab, reading: "Reader") -> None:
        assert lab.settings.ldap
        self._lab, self._reading, self._settings = lab, reading, lab.settings.ldap
        self._losses: list[Loss] = []
        self._groups: defaultdict[str, list[Group]] = defaultdict(list)
        self._keys: defaultdict[str, list[SshKey]] = defaultdict(list)
        with lab.database.read() as session:
            self._everyone = session.exec(select(Person)).all()
            for row in session.exec(select(Membership).where(~col(Membership.is_local))):
                self._groups[row.person_id].append(Group(row.name, row.gid, row.dn))
            for key in session.exec(select(SshKey)):
                self._keys[key.person_id].append(key)
            datasets = all_datasets(session)
        lists = chain.from_iterable((dataset.readers, dataset.writers) for dataset in datasets)
        of_datasets = (group for access in lists if access for group in access.groups)
        of_roles = chain(self._settings.admin_groups, *self._settings.managers.values())
        self._groups_with_rights = sorted({*of_roles, *of_datasets})

    def run(self, confirmed: Collection[str]) -> SyncView:
        lab = self._lab
        self._reading.must_show_people()
        people = [person for person in self._everyone if person.source is Source.DIRECTORY]
        unclear = _for_each(lab, people, self._update_or_note_loss)
        checked = len(people) - len(unclear)
        if lab.changes.closed:  # The guard must not judge by a part of the lab.
            return SyncView(held=[], warning="The portal is stopping.", checked=0, unclear=[])
        population = sum(account_status.is_active(lab, person) for person in people)
        state = departure_guard.hold_back(lab, self._losses, population, confirmed)
        losing = [loss.person for loss in self._losses if loss.person.id not in state.held]
        unclear += _for_each(lab, losing, lambda person: self._apply(person, self._entry(person)))
        if not state.held:
            with lab.database.write() as session:
                restore_hold.note_directory_read(session)
        local = [person for person in self._everyone if person.source is Source.LOCAL]
        unclear += _for_each(
            lab, local, partial(local_accounts.check_for_clashes, lab, self._reading)
        )
        if unclear:
            departure_guard.note_unclear(lab, unclear)
        return SyncView(**dict(_view_of(state)), checked=checked, unclear=unclear)

    def _update_or_note_loss(self, person: Person) -> None:
        entry, groups, keys = self._entry(person), self._groups[person.id], self._keys[person.id]
        obstacle = account_status.refusal_reason(self._settings, entry) if entry else GONE
        if obstacle == person.barred:
            return
        if entry and not obstacle and directory.is_up_to_date(person, groups, keys, entry):
            return
        if account_status.is_active(self._lab, person) and (loss := self._loss(person, entry)):
            self._losses.append(loss)
        else:
            self._apply(person, entry)

    def _loss(self, person: Person, entry: Entry | None) -> Loss | None:
        if not entry:
            return Loss(person, "left", GONE)
        with self._lab.database.read() as session:
            obstacle = directory.obstacle(self._lab, session, entry)
        if obstacle or not entry.identity:
            return Loss(person, "locked" if entry.is_locked else "left", obstacle)
        lost = [
            name
            for name in self._groups_with_rights
            if any(group.is_called(name) for group in self._groups[person.id])
            and not any(group.is_called(name) for group in entry.identity.groups)
        ]
        return Loss(person, "group", f"is no longer in {', '.join(lost)}") if lost else None

    def _entry(self, person: Person) -> Entry | None:
        if person.entry_id and (entry := self._reading.with_id(person.entry_id)):
            return entry
        entry = self._reading.named(person.name)
        return entry if entry and entry.identity and entry.identity.uid == person.uid else None

    def _apply(self, person: Person, entry: Entry | None) -> None:
        lab = self._lab
        if entry:
            with suppress(NotSignedIn):
                directory.adopt(lab, entry, has_passed_the_guard=True)
        else:
            with lab.database.write() as session:
                directory.disable(lab, session, session.get_one(Person, person.id), GONE)


def _for_each(lab: Lab, people: Sequence[Person], step: Callable[[Person], None]) -> list[str]:
    """Return a sentence for each person whose step failed. A failure does not stop the others."""
    unclear = []
    for person in takewhile(lambda _: not lab.changes.closed, people):
        try:
            step(person)
        except IncompleteAnswer as error:
            unclear.append(f'User "{person.name}" was not updated. {error}')
            log.warning("%s", unclear[-1])
        except NoAnswer:
            raise
        except Exception:
            unclear.append(
                f'User "{person.name}" was not updated, because of an internal error. See the '
                "portal's log."
            )
            log.exception("%s", unclear[-1])
    return unclear
