"""Sign-in by password, Kerberos ticket or SSH key. Each ends with an entry in the audit log."""

import logging
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from sqlmodel import Session, col, select

from backend.identity import accounts, passwords
from backend.identity.directory.entries import Entry
from backend.identity.errors import BadTicket, NoAnswer, PasswordExpired
from backend.services.accounts import (
    account_status,
    credentials,
    environment_credential,
    kerberos_tickets,
    password_limits,
    person_records,
)
from backend.services.accounts.directory import (
    adopt,
    asking_the_directory,
    entry_named,
    usable_keys,
)
from backend.services.core import Actor, Lab, NotSignedIn, Origin, audit, restore_hold
from backend.services.core.errors import Unavailable
from backend.store.tables import Cluster, Person, Source, SshKey

if TYPE_CHECKING:
    from backend.identity.directory.reader import Reader
    from backend.identity.kerberos import Realm

log = logging.getLogger(__name__)

UNKNOWN = "an unknown name"
"""Replaces an unknown name in the log, because it may be a password in the wrong field."""

_BY_PASSWORD = "password"
_BY_TICKET = "Kerberos ticket"
_MAX_LENGTH = 1024
_WRONG = "The name or the password is wrong."


def accept(lab: Lab, session: Session, person_id: str, origin: Origin, proof: str) -> Actor:
    actor = account_status.actor_of(lab, session, person_id, origin)
    audit.record(lab, session, actor, audit.SIGN_IN, detail=f"By {proof}.")
    return actor


def record_refusal(lab: Lab, who: str, origin: Origin, proof: str, refusal: NotSignedIn) -> None:
    with lab.database.write() as session:
        detail = f"By {proof}. {refusal.detail}"
        audit.record_for(lab, session, who, origin, f"{audit.SIGN_IN}.refused", detail=detail)


def current_actor(lab: Lab, actor: Actor) -> Actor:
    """Reload the actor of an open connection. Raise NotSignedIn if they are no longer active."""
    with lab.database.read() as session:
        return account_status.actor_of(lab, session, actor.id, actor.origin)


def by_password(lab: Lab, typed: str, password: str, origin: Origin, mark: str = "") -> Actor:
    """`mark` is the device cookie that a browser got at an earlier sign-in."""
    # This does not count as an attempt: ssh without a terminal, or a stray Enter, sends it.
    if not password:
        raise NotSignedIn(_WRONG, "wrong_password")
    name = person_records.name_from(lab, typed[:_MAX_LENGTH])
    with lab.database.read() as session:
        restore_hold.must_allow_sign_in(session)
        person = person_records.named(session, name)
        mark_id = credentials.device_id(lab, session, mark, person.id) if person else None
    who, password_hash = (person.name, person.password_hash) if person else (UNKNOWN, None)
    with password_limits.one_try(lab, name, origin, mark_id):
        try:
            if lab.directory and not (person and person.source is Source.LOCAL):
                entry, is_right = _check_directory(lab, name, password)
                who = entry.name if entry else who
                person_id = adopt(lab, entry) if entry and is_right else None
            else:
                is_right = passwords.matches(password[: _MAX_LENGTH + 1], password_hash)
                person_id = person.id if person and is_right else None
            if person_id is None:
                raise NotSignedIn(_WRONG, "wrong_password")
            with lab.database.write() as session:
                actor = accept(lab, session, person_id, origin, _BY_PASSWORD)
        except NotSignedIn as refusal:
            record_refusal(lab, who, origin, _BY_PASSWORD, refusal)
            raise
    kerberos_tickets.store_for_password(lab, actor, password)
    return actor


def _check_directory(lab: Lab, name: str, password: str) -> tuple[Entry | None, bool]:
    """Return the entry with this name, and whether the password is correct."""

    def bind(reading: "Reader") -> tuple[Entry | None, bool]:
        entry = reading.named(name)
        return entry, entry is not None and reading.takes_password(entry, password)

    assert lab.directory
    if len(password) > _MAX_LENGTH or not accounts.can_be_a_name(name):
        return None, False
    try:
        if lab.realm and lab.realm.settings.passwords:
            entry = entry_named(lab, name)
            return entry, entry is not None and _check_kdc(lab.realm, entry, password)
        with asking_the_directory():
            return lab.directory.ask(bind)
    except PasswordExpired:
        raise NotSignedIn(
            "The password is wrong or has expired. Change it at one of the lab's computers.",
            "password_expired",
        ) from None


def _check_kdc(realm: "Realm", entry: Entry, password: str) -> bool:
    try:
        return realm.takes_password(entry.principal_name or entry.name, password)
    except NoAnswer as error:
        log.warning("%s", error)
        raise Unavailable(
            "The lab's Kerberos service is down, so the password cannot be checked now. Try again "
            "in a few minutes. Environments keep running, and SSH keys still work.",
            "directory_down",
        ) from None


def by_ticket(lab: Lab, token: bytes, origin: Origin) -> tuple[Actor, bytes]:
    """Also return the reply with which the client can verify the portal."""
    if not lab.realm:
        raise NotSignedIn("This lab does not accept Kerberos tickets.", "bad_ticket")
    try:
        accepted = lab.realm.accept(token)
    except (BadTicket, NoAnswer) as error:
        log.warning("A ticket from %s was not taken: %r", origin.address, str(error))
        raise NotSignedIn(
            "Your Kerberos ticket was refused. Get a new one with kinit, or use your password.",
            "bad_ticket",
        ) from None
    actor = by_principal(lab, accepted.principal, origin)
    kerberos_tickets.store(lab, actor, accepted.delegated)
    return actor, accepted.reply


def by_principal(lab: Lab, principal: str, origin: Origin, claimed: str | None = None) -> Actor:
    """Sign in a verified principal. `claimed` is the user name that an SSH client gave."""
    with lab.database.read() as session:
        restore_hold.must_allow_sign_in(session)
    try:
        person_id = _person_of(lab, principal, claimed)
        with lab.database.write() as session:
            return accept(lab, session, person_id, origin, _BY_TICKET)
    except NotSignedIn as refusal:
        record_refusal(lab, person_records.name_from(lab, principal), origin, _BY_TICKET, refusal)
        raise


def _person_of(lab: Lab, principal: str, claimed: str | None) -> str:
    assert lab.realm
    spelling = lab.realm.name_in(principal)
    if spelling is None:
        raise NotSignedIn(
            f"The ticket is for {principal}, and this lab's realm is {lab.realm.settings.realm}.",
            "not_allowed",
        )
    name = spelling.lower()
    if claimed is not None and person_records.name_from(lab, claimed) != name:
        raise NotSignedIn(
            f"Your Kerberos ticket is for {principal}, but you gave another user name. Sign in as "
            f'"{name}", or run kinit for the other user.',
            "bad_ticket",
        )
    try:
        entry = entry_named(lab, name)
    except Unavailable:
        # For a known person, the ticket is proof enough, just as their SSH key is.
        with lab.database.read() as session:
            person = person_records.named(session, name)
            is_from_a_backup = Source.DIRECTORY in restore_hold.doubted_sources(session)
        is_trusted = person and person.source is Source.DIRECTORY and not is_from_a_backup
        if person and is_trusted and person.principal_name in (None, spelling):
            return person.id
        raise
    # To a case-sensitive KDC, Ada and ada are two people. An alias is not a principal.
    if entry is None or (entry.name != name or entry.principal_name not in (None, spelling)):
        raise NotSignedIn(f"The directory has no person for {principal}.", "not_allowed")
    return adopt(lab, entry)


def by_key(lab: Lab, typed: str, fingerprint: str, origin: Origin) -> Actor | None:
    """Return the person with this name, if the key is theirs. The client proves it only later."""
    name = person_records.name_from(lab, typed)
    with lab.database.read() as session:
        query = select(Person).join(SshKey)
        query = query.where(Person.name == name, SshKey.fingerprint == fingerprint)
        # The directory knows nothing of a block. Any other key was added after the restore.
        if restore_hold.is_access_unconfirmed(session):
            query = query.where(SshKey.source == Source.LOCAL)
        person = session.exec(query).first()
        cluster = None if person else _cluster_with(lab, session, name, fingerprint)
        person = session.get_one(Person, cluster.owner_id) if cluster else person
        if not person or not account_status.is_active(lab, person):
            return None
        actor = account_status.actor_of(lab, session, person.id, origin)
        return replace(actor, only_cluster_id=cluster.id if cluster else None)


def _cluster_with(lab: Lab, session: Session, name: str, fingerprint: str) -> Cluster | None:
    """Return the cluster that an environment's credential has created with this key."""
    if restore_hold.is_access_unconfirmed(session):
        return None
    owned = select(Cluster).join(Person).where(Person.name == name)
    alive = owned.where(col(Cluster.kept_alive_at).is_not(None))
    for cluster in session.exec(alive.where(Cluster.ssh_fingerprint == fingerprint)).all():
        if not environment_credential.why_cluster_must_stop(lab, session, cluster):
            return cluster
    return None


def entry_for_key(lab: Lab, typed: str) -> Entry | None:
    """Look up someone who is new, or whose key was added to the directory since the last sync."""
    name = person_records.name_from(lab, typed)
    with lab.database.read() as session:
        person = person_records.named(session, name)
    # The client's next key may be a known one, so do not wait for a server that is down.
    if not lab.directory or (person and (person.source is Source.LOCAL or lab.directory.trouble)):
        return None
    try:
        return entry_named(lab, name)
    except Unavailable:
        return None


def by_key_in_entry(lab: Lab, entry: Entry, fingerprint: str, origin: Origin) -> Actor | None:
    if any(key.fingerprint == fingerprint for key in usable_keys(entry)):
        with suppress(NotSignedIn):
            adopt(lab, entry)
            return by_key(lab, entry.name, fingerprint, origin)
    return None


def record_key_sign_in(lab: Lab, actor: Actor, fingerprint: str) -> None:
    with lab.database.write() as session:
        accept(lab, session, actor.id, actor.origin, f"the key {fingerprint}")


def must_still_have_key(lab: Lab, actor: Actor, fingerprint: str) -> None:
    keys = select(SshKey.id).where(SshKey.person_id == actor.id)
    with lab.database.read() as session:
        if actor.only_cluster_id:
            if not _cluster_with(lab, session, actor.name, fingerprint):
                raise NotSignedIn(
                    "The key that you signed in with belonged to a cluster, which has stopped."
                )
        elif not session.exec(keys.where(SshKey.fingerprint == fingerprint)).first():
            raise NotSignedIn("The key that you signed in with has been removed.")
