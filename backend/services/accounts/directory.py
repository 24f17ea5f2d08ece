"""Finds people by name, also in the directory, and updates their stored copies from it."""

import itertools
import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace

from sqlmodel import Session, col, delete, select

from backend.identity import accounts, public_keys
from backend.identity.directory.entries import Entry, Group, Identity
from backend.identity.errors import IncompleteAnswer, NoAnswer
from backend.identity.public_keys import PublicKey
from backend.protocol.names import folded
from backend.protocol.quantities import quoted
from backend.services.accounts import (
    account_status,
    departure_guard,
    group_records,
    person_records,
    ssh_keys,
)
from backend.services.core import Actor, Lab, access_revision, audit, restore_hold, topics
from backend.services.core.actors import DIRECTORY
from backend.services.core.errors import Invalid, NotFound, NotSignedIn, Unavailable
from backend.store.tables import Membership, Person, Source, SshKey

log = logging.getLogger(__name__)


def find(lab: Lab, actor: Actor, typed: str) -> str:
    """Return their id. This may ask the directory, so call it before a transaction."""
    actor.must_not_be_read_only()
    name = person_records.name_from(lab, typed)
    with lab.database.read() as session:
        person = person_records.named(session, name)
    # The name of someone who has left may now belong to someone who has never signed in.
    if (not person or person.barred) and (entry := entry_named(lab, name)):
        with suppress(NotSignedIn):
            return adopt(lab, entry)
    if person:
        return person.id
    raise NotFound(f"Nobody who may use this lab is named {quoted(typed.strip())}.")


def in_person_field(lab: Lab, actor: Actor, typed: str) -> str:
    """Like `find`, but report an unknown name as an error in the field `person`."""
    try:
        return find(lab, actor, typed)
    except NotFound as error:
        raise Invalid(error.detail, field="person") from None


def entry_named(lab: Lab, name: str) -> Entry | None:
    if not lab.directory or not accounts.can_be_a_name(name):
        return None
    with asking_the_directory():
        return lab.directory.ask(lambda reading: reading.named(name))


@contextmanager
def asking_the_directory() -> Iterator[None]:
    """Turn a directory failure into a message for the user. The cause goes only to the log."""
    try:
        yield
    except IncompleteAnswer as error:
        log.warning("%s", error)
        raise Unavailable(
            "The directory's answer about this account is incomplete. An admin can find the cause "
            "with: labyard-server doctor --person NAME",
            "directory_unclear",
        ) from None
    except NoAnswer:
        raise Unavailable(
            "The lab's directory is down, so the account cannot be checked now. Try again in a "
            "few minutes. Environments keep running, and SSH keys still work.",
            "directory_down",
        ) from None


GONE = "is no longer in the directory"

_MAX_KEYS = 50


def adopt(lab: Lab, entry: Entry, has_passed_the_guard: bool = False) -> str:
    """Return the person's id, or raise NotSignedIn. Someone who was never allowed is not stored.

    While the directory's answers are suspect, a sign-in stops no work and removes no group.
    """
    keys = usable_keys(entry)
    with lab.database.write() as session:
        person, reason = known_as(session, entry), obstacle(lab, session, entry)
        is_suspect = not has_passed_the_guard and departure_guard.is_directory_suspect(lab, session)
        if not reason:
            identity = entry.identity
            assert identity
            # The groups in a restored backup may have been taken away long ago.
            is_doubted = is_suspect and Source.DIRECTORY in restore_hold.doubted_sources(session)
            if person and is_suspect and not is_doubted:
                both = [*person_records.directory_groups_of(session, person), *identity.groups]
                unique = {(group.name, group.dn): group for group in both}
                identity = replace(identity, groups=tuple(unique.values()))
            person = _update_person(lab, session, person, entry, identity)
            _sync_keys(lab, session, person, [] if person.blocked is not None else keys)
            return person.id
        if person and (entry.is_locked or not is_suspect):
            disable(lab, session, person, reason)
    raise account_status.refusal(entry.name, reason)


def disable(lab: Lab, session: Session, person: Person, reason: str) -> None:
    if person.barred != reason:
        person.barred = reason
        lab.revocation.disable(lab, session, person)
        audit.record(lab, session, DIRECTORY, "person.bar", person.name, f"The account {reason}.")


def known_as(session: Session, entry: Entry) -> Person | None:
    """Find the stored person. A name alone is no proof, because it may have been reassigned."""
    query = select(Person).where(Person.source == Source.DIRECTORY)
    if entry.id and (person := session.exec(query.where(Person.entry_id == entry.id)).first()):
        return person
    # A directory that was rebuilt from an export has new ids, and the same names and numbers.
    uid = entry.identity.uid if entry.identity else None
    return session.exec(query.where(Person.name == entry.name, Person.uid == uid)).first()


def obstacle(lab: Lab, session: Session, entry: Entry) -> str:
    assert lab.settings.ldap
    local = select(Person).where(Person.source == Source.LOCAL)
    if session.exec(local.where(Person.name == entry.name)).first():
        return "has the name of a local account"
    in_use = local.where(col(Person.blocked).is_(None))
    if entry.identity and session.exec(in_use.where(Person.uid == entry.identity.uid)).first():
        return f"has the UID of a local account, {entry.identity.uid}"
    return account_status.refusal_reason(lab.settings.ldap, entry)


def usable_keys(entry: Entry) -> list[PublicKey]:
    keys = []
    for text in entry.keys[:_MAX_KEYS]:
        with suppress(ValueError):
            keys.append(public_keys.parse(text))
    return keys


def is_up_to_date(
    person: Person, groups: Collection[Group], keys: Collection[SshKey], entry: Entry
) -> bool:
    """Whether `adopt` would change nothing. Most syncs then write nothing at all."""
    if person.barred or not entry.identity:
        return False
    facts = _facts(entry, entry.identity)
    facts |= {"entry_id": entry.id, "principal_name": entry.principal_name}
    wanted = {key.fingerprint for key in usable_keys(entry) if person.blocked is None}
    copied = {key.fingerprint for key in keys if key.source is Source.DIRECTORY}
    return (
        all(getattr(person, name) == value for name, value in facts.items())
        and set(groups) == set(entry.identity.groups)
        and copied <= wanted <= {key.fingerprint for key in keys}
    )


def _facts(entry: Entry, identity: Identity) -> dict[str, object]:
    facts = {"name": entry.name, "uid": identity.uid, "gid": identity.gid, "home": identity.home}
    return {**facts, "shell": identity.shell, "mail": entry.mail}


def _update_person(
    lab: Lab, session: Session, person: Person | None, entry: Entry, identity: Identity
) -> Person:
    namesake = person_records.named(session, entry.name)
    if namesake and namesake is not person:
        _free_name(lab, session, namesake)
    facts = _facts(entry, identity)
    action = "person.update" if person else "person.add"
    account = entry.name, identity.uid, identity.gid, entry.id
    if person and (person.name, person.uid, person.gid, person.entry_id) != account:
        access_revision.note_change(session)
    person = person or Person(name="", source=Source.DIRECTORY, created_at=lab.now())
    changes = [f"{key} {value}" for key, value in facts.items() if getattr(person, key) != value]
    if person.barred:
        changes.append("may sign in again")
        lab.revocation.enable(lab, session, person)
    person.sqlmodel_update({**facts, "entry_id": entry.id, "barred": None})
    person.principal_name = entry.principal_name
    session.add(person)
    if set(person_records.directory_groups_of(session, person)) != set(identity.groups):
        group_records.free_names(lab, session, [folded(group.name) for group in identity.groups])
        own = delete(Membership).where(col(Membership.person_id) == person.id)
        session.exec(own.where(~col(Membership.is_local)))
        session.add_all(
            Membership(**asdict(group), person_id=person.id, folded_name=folded(group.name))
            for group in identity.groups
        )
        changes.append(f"groups {', '.join(group.name for group in identity.groups) or 'none'}")
        topics.announce(
            session, topics.access(person.id), *topics.machines_of_person(session, person.id)
        )
        lab.revocation.end_unequal_shares(lab, session, DIRECTORY)
    if changes:
        audit.record(lab, session, DIRECTORY, action, person.name, "; ".join(changes))
    return person


def _free_name(lab: Lab, session: Session, person: Person) -> None:
    """Rename to ada~1 or similar, until a sync finds whether they were renamed or have left."""
    names = (f"{person.name}~{number}" for number in itertools.count(1))
    name = next(name for name in names if not person_records.named(session, name))
    audit.record(lab, session, DIRECTORY, "person.update", person.name, f"name {name}")
    person.name = name
    access_revision.note_change(session)
    session.flush()


def _sync_keys(lab: Lab, session: Session, person: Person, keys: list[PublicKey]) -> None:
    """Keys that the person has added in the portal are not touched."""
    wanted = {key.fingerprint: key for key in keys}
    for row in session.exec(select(SshKey).where(SshKey.person_id == person.id)).all():
        if not wanted.pop(row.fingerprint, None) and row.source is Source.DIRECTORY:
            ssh_keys.delete_key(lab, session, DIRECTORY, row)
    for key in wanted.values():
        ssh_keys.insert_key(lab, session, DIRECTORY, person.id, key, Source.DIRECTORY)
