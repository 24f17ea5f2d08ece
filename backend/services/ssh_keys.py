"""The public keys that the gateway knows people by."""

from datetime import datetime

from pydantic import BaseModel, Field
from sqlmodel import col, select

from backend.identity import public_keys
from backend.protocol.names import folded
from backend.services.actors import Actor
from backend.services.errors import Conflict, Invalid, NotFound
from backend.services.lab import Lab
from backend.services.requests import Request
from backend.store.tables import Person, SshKey

MOST_KEYS = 50


class NewKey(Request):
    key: str = Field(max_length=16384, repr=False)


class KeyView(BaseModel):
    id: str
    fingerprint: str
    key: str
    comment: str
    created_at: datetime


def add(lab: Lab, actor: Actor, request: NewKey) -> KeyView:
    """Adding a key that the person has already changes nothing, and is no error."""
    try:
        key = public_keys.parse(request.key)
    except ValueError as error:
        raise Invalid(f"key {error}.", field="key") from None
    with lab.database.write() as session:
        rows = session.exec(select(SshKey).where(SshKey.person_id == actor.id)).all()
        row = next((row for row in rows if row.fingerprint == key.fingerprint), None)
        if row is None:
            if len(rows) >= MOST_KEYS:
                raise Conflict(f"You have {MOST_KEYS} keys. Remove one first.", "too_many_keys")
            row = SshKey(
                person_id=actor.id,
                fingerprint=key.fingerprint,
                key=key.line,
                comment=key.comment,
                created_at=lab.now(),
            )
            session.add(row)
    return KeyView.model_validate(row, from_attributes=True)


def mine(lab: Lab, actor: Actor) -> list[KeyView]:
    with lab.database.read() as session:
        rows = session.exec(
            select(SshKey).where(SshKey.person_id == actor.id).order_by(col(SshKey.created_at))
        )
        return [KeyView.model_validate(row, from_attributes=True) for row in rows]


def remove(lab: Lab, actor: Actor, key_id: str) -> None:
    with lab.database.write() as session:
        row = session.get(SshKey, key_id)
        if row is None or row.person_id != actor.id:
            raise NotFound("You have no such key.")
        session.delete(row)


def holder(lab: Lab, name: str, fingerprint: str) -> Actor | None:
    """The person with this name, if they have added this key."""
    with lab.database.read() as session:
        person = session.exec(
            select(Person)
            .join(SshKey)
            .where(Person.name == folded(name), SshKey.fingerprint == fingerprint)
        ).first()
    return Actor.of(person) if person else None
