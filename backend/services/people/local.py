"""Local accounts."""

import itertools
from typing import Annotated, Literal

from pydantic import Field
from sqlmodel import Session, col, delete, select

from backend.identity import passwords
from backend.identity.accounts import SYSTEM_IDS, SYSTEM_NAMES
from backend.protocol.names import PersonName
from backend.services import audit, topics
from backend.services.acting import change
from backend.services.actors import Actor
from backend.services.errors import Conflict, Forbidden, Invalid
from backend.services.lab import Lab
from backend.services.people import records
from backend.services.people.finding import find
from backend.services.people.view import PersonView, view_of
from backend.services.requests import Request
from backend.services.sign_in import limits
from backend.store.changes import announce
from backend.store.tables import Credential, CredentialKind, Person, Role, Source

Password = Annotated[str, Field(min_length=8, max_length=1024)]


class NewPerson(Request):
    name: PersonName
    password: Password | None = Field(default=None, repr=False)
    role: Literal["admin", "member"] = "member"
    uid: int | None = Field(default=None, ge=1000, lt=2**31)


class NewPassword(Request):
    password: Password = Field(repr=False)


class ChangedPassword(NewPassword):
    current_password: str = Field(default="", max_length=1024, repr=False)


def add(lab: Lab, actor: Actor, request: NewPerson) -> PersonView:
    actor.must_be_admin("add people")
    if request.name in SYSTEM_NAMES:
        raise Invalid(f"name cannot be {request.name}, which is a system account.", field="name")
    if request.uid in SYSTEM_IDS:
        raise Invalid(f"uid cannot be {request.uid}, which is a system account's.", field="uid")
    password_hash = passwords.hashed(request.password) if request.password else None
    with change(lab, actor) as session:
        if records.named(session, request.name):
            raise Conflict(f"The name {request.name} is taken.", "name_taken", field="name")
        uid = request.uid or _next_uid(session, lab.settings.portal.first_local_uid)
        if session.exec(select(Person).where(Person.uid == uid)).first():
            raise Conflict(f"The uid {uid} is taken.", "uid_taken", field="uid")
        person = Person(
            name=request.name,
            uid=uid,
            gid=uid,
            role=Role(request.role),
            password_hash=password_hash,
            created_at=lab.now(),
        )
        session.add(person)
        audit.record(lab, session, actor, "person.add", person.name, f"{person.role}, UID {uid}")
        return view_of(lab, session, person)


def has_password(lab: Lab, actor: Actor) -> bool:
    with lab.database.read() as session:
        return session.get_one(Person, actor.id).password_hash is not None


def change_password(lab: Lab, actor: Actor, request: ChangedPassword) -> None:
    """Signs the person out of every browser."""
    actor.must_not_be_read_only()
    with lab.database.read() as session:
        current = session.get_one(Person, actor.id).password_hash
    if current:
        with limits.one_try(lab, actor.name, actor.origin):
            if not passwords.matches(request.current_password, current):
                raise Forbidden(
                    "current_password is wrong.", "wrong_password", field="current_password"
                )
    _set_password(lab, actor, actor.id, request.password)


def reset_password(lab: Lab, actor: Actor, name: str, request: NewPassword) -> None:
    actor.must_be_admin("reset passwords")
    _set_password(lab, actor, find(lab, actor, name), request.password)


def _set_password(lab: Lab, actor: Actor, person_id: str, password: str) -> None:
    password_hash = passwords.hashed(password)
    with change(lab, actor) as session:
        person = session.get_one(Person, person_id)
        if person.source is not Source.LOCAL:
            raise Conflict(
                f"The password of {person.name} is the directory's, and is changed there.",
                "from_directory",
            )
        person.password_hash = password_hash
        theirs = delete(Credential).where(col(Credential.person_id) == person.id)
        session.exec(theirs.where(col(Credential.kind) != CredentialKind.TOKEN))
        announce(session, topics.access(person.id))
        audit.record(lab, session, actor, "person.password", person.name)


def _next_uid(session: Session, first: int) -> int:
    taken = set(session.exec(select(Person.uid).where(Person.uid >= first))) | SYSTEM_IDS
    return next(uid for uid in itertools.count(first) if uid not in taken)
