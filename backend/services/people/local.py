"""Local accounts."""

import itertools
from typing import Annotated

from pydantic import BaseModel, Field
from sqlmodel import Session, col, delete, select

from backend.identity import passwords
from backend.protocol.names import PersonName, folded
from backend.protocol.quantities import quoted
from backend.services.actors import Actor
from backend.services.errors import Conflict, Forbidden, Invalid, NotFound
from backend.services.lab import Lab
from backend.services.requests import Request
from backend.store.tables import Credential, CredentialKind, Person, Role

# Environments have these accounts already, and a person must not take their place.
_SYSTEM_NAMES = {"root", "sshd", "nobody", "daemon", "bin", "sys", "sudo", "shadow", "tty", "_apt"}
_NOBODY = (65533, 65534, 65535)

Password = Annotated[str, Field(min_length=8, max_length=1024)]


class NewPerson(Request):
    name: PersonName
    password: Password | None = Field(default=None, repr=False)
    role: Role = Role.MEMBER
    uid: int | None = Field(default=None, ge=1000, lt=2**31)


class NewPassword(Request):
    password: Password = Field(repr=False)


class ChangedPassword(NewPassword):
    current_password: str = Field(default="", max_length=1024, repr=False)


class PersonView(BaseModel):
    name: str
    uid: int
    groups: tuple[str, ...]
    role: Role

    @classmethod
    def of(cls, actor: Actor) -> "PersonView":
        return cls(name=actor.name, uid=actor.uid, groups=actor.groups, role=actor.role)


def add(lab: Lab, actor: Actor, request: NewPerson) -> PersonView:
    actor.must_be_admin("add people")
    if request.name in _SYSTEM_NAMES:
        raise Invalid(f"name cannot be {request.name}, which is a system account.", field="name")
    if request.uid in _NOBODY:
        raise Invalid(f"uid cannot be {request.uid}, which is a system account's.", field="uid")
    password_hash = passwords.hashed(request.password) if request.password else None
    with lab.database.write() as session:
        if named(session, request.name):
            raise Conflict(f"The name {request.name} is taken.", "name_taken", field="name")
        uid = request.uid or _next_uid(session, lab.settings.portal.first_local_uid)
        if session.exec(select(Person).where(Person.uid == uid)).first():
            raise Conflict(f"The uid {uid} is taken.", "uid_taken", field="uid")
        person = Person(
            name=request.name,
            uid=uid,
            gid=uid,
            role=request.role,
            password_hash=password_hash,
            created_at=lab.now(),
        )
        session.add(person)
    return PersonView.of(Actor.of(person))


def everyone(lab: Lab, actor: Actor) -> list[PersonView]:
    actor.must_be_admin("list people")
    with lab.database.read() as session:
        people = session.exec(select(Person).order_by(Person.name))
        return [PersonView.of(Actor.of(person)) for person in people]


def has_password(lab: Lab, actor: Actor) -> bool:
    with lab.database.read() as session:
        return session.get_one(Person, actor.id).password_hash is not None


def change_password(lab: Lab, actor: Actor, request: ChangedPassword) -> None:
    """Signs the person out of every browser."""
    with lab.database.read() as session:
        current = session.get_one(Person, actor.id).password_hash
    if current and not passwords.matches(request.current_password, current):
        raise Forbidden("current_password is wrong.", "wrong_password", field="current_password")
    _set_password(lab, actor.name, request.password)


def reset_password(lab: Lab, actor: Actor, name: str, request: NewPassword) -> None:
    actor.must_be_admin("reset passwords")
    _set_password(lab, name, request.password)


def named(session: Session, name: str) -> Person | None:
    return session.exec(select(Person).where(Person.name == folded(name))).first()


def must_exist(session: Session, name: str) -> Person:
    person = named(session, name)
    if person is None:
        raise NotFound(f"Nobody is named {quoted(name)}.")
    return person


def _set_password(lab: Lab, name: str, password: str) -> None:
    password_hash = passwords.hashed(password)
    with lab.database.write() as session:
        person = must_exist(session, name)
        person.password_hash = password_hash
        theirs = delete(Credential).where(col(Credential.person_id) == person.id)
        session.exec(theirs.where(col(Credential.kind) != CredentialKind.TOKEN))


def _next_uid(session: Session, first: int) -> int:
    taken = set(session.exec(select(Person.uid).where(Person.uid >= first))) | set(_NOBODY)
    return next(uid for uid in itertools.count(first) if uid not in taken)
