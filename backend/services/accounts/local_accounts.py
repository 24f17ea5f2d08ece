"""Adds local accounts, changes their passwords, and checks them against the directory.

A local account must not have the name or number of someone in the directory. File servers check
only numbers, so the account would get that person's or group's files.
"""

import itertools
import logging
import threading
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field
from sqlmodel import Session, col, delete, select

from backend.identity import passwords
from backend.identity.accounts import SYSTEM_IDS, SYSTEM_NAMES
from backend.identity.errors import NoAnswer
from backend.protocol.names import PersonName
from backend.services.accounts import account_status, campus_ids, password_limits, person_records
from backend.services.accounts.directory import find
from backend.services.accounts.notifications import notify, notify_admins
from backend.services.accounts.people import PersonView, view_of
from backend.services.accounts.transactions import write_transaction
from backend.services.core import OPERATOR, Actor, Lab, Request, access_revision, audit, topics
from backend.services.core.actors import DIRECTORY
from backend.services.core.errors import Conflict, Forbidden, Invalid, Unavailable
from backend.store.tables import Credential, CredentialKind, KeyValue, Person, Role, Source

if TYPE_CHECKING:
    from backend.identity.directory.reader import Reader

log = logging.getLogger(__name__)

Password = Annotated[str, Field(min_length=8, max_length=1024)]

_MAX_NUMBERS_TRIED = 1000
# The next free UID is chosen outside the transaction, since the directory is asked about it.
_ONE_AT_A_TIME = threading.Lock()


class NewPerson(Request):
    name: PersonName
    password: Password | None = Field(default=None, repr=False)
    role: Literal["admin", "member"] = "member"
    uid: int | None = Field(default=None, ge=1000, lt=2**31)
    campus_id: campus_ids.CampusId | None = None


class NewPassword(Request):
    password: Password = Field(repr=False)


class ChangedPassword(NewPassword):
    current_password: str = Field(default="", max_length=1024, repr=False)


def add(lab: Lab, actor: Actor, request: NewPerson) -> PersonView:
    actor.must_be_admin("add people")
    if request.name in SYSTEM_NAMES:
        raise Invalid(f'name cannot be "{request.name}", which is a system account.', field="name")
    if request.uid in SYSTEM_IDS:
        raise Invalid(f"uid cannot be {request.uid}, which is a system account's.", field="uid")
    actor.must_not_be_read_only()
    with lab.database.read() as session:
        _must_be_free(session, request.name, request.uid)
    password_hash = passwords.hashed(request.password) if request.password else None
    with _ONE_AT_A_TIME:
        uid, role = _checked_uid(lab, actor, request), Role(request.role)
        person = Person(name=request.name, uid=uid, gid=uid, role=role, created_at=lab.now())
        person.password_hash = password_hash
        with write_transaction(lab, actor) as session:
            _must_be_free(session, request.name, uid)
            session.add(person)
            access_revision.note_change(session)
            audit.record(lab, session, actor, "person.add", person.name, f"{role}, UID {uid}")
            if request.campus_id:
                campus_ids.assign(lab, session, actor, person, request.campus_id)
            return view_of(lab, session, person)


def has_password(lab: Lab, actor: Actor) -> bool:
    with lab.database.read() as session:
        return session.get_one(Person, actor.id).password_hash is not None


def change_password(lab: Lab, actor: Actor, request: ChangedPassword) -> None:
    """This also signs the person out of every browser."""
    actor.must_not_be_read_only()
    with lab.database.read() as session:
        current = session.get_one(Person, actor.id).password_hash
    refusal = partial(Forbidden, code="wrong_password", field="current_password")
    if current and not request.current_password:
        raise refusal("current_password is empty.")
    if current:
        with password_limits.one_try(lab, actor.name, actor.origin):
            if not passwords.matches(request.current_password, current):
                raise refusal("current_password is wrong.")
    _set_password(lab, actor, actor.id, request.password)


def reset_password(lab: Lab, actor: Actor, name: str, request: NewPassword) -> None:
    actor.must_be_admin("reset passwords")
    _set_password(lab, actor, find(lab, actor, name), request.password)


def _set_password(lab: Lab, actor: Actor, person_id: str, password: str) -> None:
    password_hash = passwords.hashed(password)
    with write_transaction(lab, actor) as session:
        person = session.get_one(Person, person_id)
        if person.source is not Source.LOCAL:
            raise Conflict(
                f'The password of "{person.name}" is kept in the directory. Change it there.',
                "from_directory",
            )
        person.password_hash = password_hash
        access_revision.note_change(session)
        owned = delete(Credential).where(col(Credential.person_id) == person.id)
        session.exec(owned.where(col(Credential.kind) != CredentialKind.TOKEN))
        topics.announce(session, topics.access(person.id))
        audit.record(lab, session, actor, "person.password", person.name)


def _must_be_free(session: Session, name: str, uid: int | None) -> None:
    if person_records.named(session, name):
        raise Conflict(f'The name "{name}" is taken.', "name_taken", field="name")
    if uid and session.exec(select(Person).where(Person.uid == uid)).first():
        raise Conflict(f"The uid {uid} is taken.", "uid_taken", field="uid")


def _checked_uid(lab: Lab, actor: Actor, request: NewPerson) -> int:
    try:
        if lab.directory:
            check = partial(_checked_number, lab, actor, request.name, request.uid)
            return lab.directory.ask(check)
    except NoAnswer as error:
        # `labyard-server add-admin` is the way into a lab whose directory is broken.
        if actor is not OPERATOR:
            raise Unavailable(
                "The directory cannot say now whether this name and UID belong to someone, so "
                f"the account was not added. Try again when it answers. {error}",
                "directory_down",
            ) from None
        log.warning("The UID of %s is checked once the directory answers.", request.name)
    return request.uid or next(_unused_numbers(lab))


def _unused_numbers(lab: Lab) -> Iterator[int]:
    """Yield the UIDs that no known person has, lowest first."""
    first = lab.settings.portal.first_local_uid
    with lab.database.read() as session:
        taken = set(session.exec(select(Person.uid).where(Person.uid >= first))) | SYSTEM_IDS
    return (number for number in itertools.count(first) if number not in taken)


def _checked_number(lab: Lab, actor: Actor, name: str, asked: int | None, reading: "Reader") -> int:
    """Return the UID for a new local account. Raise Conflict if its name or `asked` is in use."""
    reading.must_show_people()
    if reading.has_account(name):
        raise Conflict(
            f'The name "{name}" belongs to someone in the directory. People in the directory need '
            "no local account. For anyone else, choose another name.",
            "name_taken",
            field="name",
        )
    # A group's name gives no rights and would only confuse, so the first admin may have it.
    if actor is not OPERATOR and reading.has_group(name):
        detail = f'The name "{name}" belongs to a group in the directory. Choose another name.'
        raise Conflict(detail, "name_taken", field="name")
    for number in [asked] if asked else itertools.islice(_unused_numbers(lab), _MAX_NUMBERS_TRIED):
        if not (holder := reading.holder_of_number(number)):
            return number
    raise Conflict(
        f"In the directory, {asked} is the number of {holder}, whose files this account would get. "
        "Leave the UID out to get a free one."
        if asked
        else "The directory uses the UIDs from [portal] first_local_uid on. Change that setting.",
        "uid_taken",
        field="uid",
    )


def check_for_clashes(lab: Lab, reading: "Reader", person: Person) -> None:
    """The directory may give a local account's name or number to someone at any later time."""
    if reading.connection.has_any(reading.layout.people_dn, reading.filter_for(person.name)):
        _report_same_name(lab, person)
    if (clash := reading.holder_of_number(person.uid) or None) == person.clash:
        return
    with lab.database.write() as session:
        person = session.get_one(Person, person.id)
        person.clash = clash
        detail = (
            account_status.describe_clash(person)
            if clash
            else "Its UID is free in the directory again."
        )
        audit.record(lab, session, DIRECTORY, "person.clash", person.name, detail)
        lab.revocation.end_unequal_shares(lab, session, DIRECTORY)
        topics.announce(session, *topics.machines_of_person(session, person.id))
        if clash and person.blocked is None:
            subject = f'The local account "{person.name}" clashes with the directory'
            admins = [admin for admin in account_status.admins(lab, session) if admin is not person]
            for recipient in [*admins, person]:
                notify(lab, session, recipient, "account-clash", subject, detail)


def _report_same_name(lab: Lab, person: Person) -> None:
    """A name alone gives access to no files, so the local account keeps working."""
    subject = f'The directory has someone with the name of the local account "{person.name}"'
    text = (
        f"{subject}. That person cannot sign in, and the local account gets nothing of theirs. If "
        "they need this lab, give them another name in the directory."
    )
    with lab.database.write() as session:
        if not session.get(KeyValue, key := f"namesake:{person.id}"):
            session.add(KeyValue(name=key, value=""))
            notify_admins(lab, session, "account-clash", subject, text)


def must_not_have_been_replaced(session: Session, person: Person) -> None:
    """A blocked local account cannot return once a person in the directory has its UID."""
    same = (Person.source == Source.DIRECTORY, Person.uid == person.uid)
    other = session.exec(select(Person).where(*same, col(Person.barred).is_(None))).first()
    if other and person.source is Source.LOCAL:
        raise Conflict(
            f'User "{person.name}" has the UID {person.uid}, which now belongs to "{other.name}" '
            "of the directory. Add a new local account, and hand the environments over to it.",
            "uid_taken",
        )
