"""API tokens."""

from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field
from sqlmodel import col, select

from backend.services import credentials, people
from backend.services.actors import Actor
from backend.services.errors import NotFound, NotSignedIn
from backend.services.lab import Lab
from backend.services.requests import Request
from backend.store.tables import Credential, CredentialKind


def _one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


class NewToken(Request):
    name: Annotated[str, Field(max_length=100), AfterValidator(_one_line)] = ""


class PasswordForToken(NewToken):
    username: str = Field(max_length=256)
    password: str = Field(max_length=1024, repr=False)


class TokenView(BaseModel):
    id: str
    name: str
    created_at: datetime
    expires_at: datetime


class IssuedToken(TokenView):
    token: str


def for_password(lab: Lab, request: PasswordForToken) -> IssuedToken:
    return create(lab, credentials.check_password(lab, request.username, request.password), request)


def create(lab: Lab, actor: Actor, request: NewToken) -> IssuedToken:
    with lab.database.write() as session:
        row, secret = credentials.issue(lab, session, actor.id, CredentialKind.TOKEN, request.name)
    return IssuedToken.model_validate({**row.model_dump(), "token": secret})


def create_for(lab: Lab, actor: Actor, name: str, request: NewToken) -> IssuedToken:
    actor.must_be_admin("make tokens for others")
    with lab.database.read() as session:
        person = people.must_exist(session, name)
    return create(lab, Actor.of(person), request)


def holder(lab: Lab, token: str) -> Actor:
    with lab.database.read() as session:
        actor = credentials.holder(lab, session, CredentialKind.TOKEN, token)
    if actor is None:
        raise NotSignedIn("The token is wrong, expired or revoked. Get a new one: labyard login.")
    return actor


def mine(lab: Lab, actor: Actor) -> list[TokenView]:
    with lab.database.read() as session:
        rows = session.exec(
            select(Credential)
            .where(Credential.person_id == actor.id, Credential.kind == CredentialKind.TOKEN)
            .where(Credential.expires_at > lab.now())
            .order_by(col(Credential.created_at))
        )
        return [TokenView.model_validate(row, from_attributes=True) for row in rows]


def revoke(lab: Lab, actor: Actor, token_id: str) -> None:
    with lab.database.write() as session:
        row = session.get(Credential, token_id)
        if row is None or row.person_id != actor.id or row.kind is not CredentialKind.TOKEN:
            raise NotFound("You have no such token.")
        session.delete(row)
