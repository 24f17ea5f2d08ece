"""API tokens. A token has no rights of its own: each call has its owner's current rights."""

from datetime import datetime, timedelta
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field
from sqlmodel import select

from backend.protocol.amounts import Duration
from backend.protocol.names import one_line
from backend.services.accounts import account_status, credentials, environment_credential
from backend.services.accounts.directory import find
from backend.services.accounts.transactions import write_transaction
from backend.services.core import Actor, Lab, Origin, Request, audit, paging, restore_hold, topics
from backend.services.core.errors import NotFound, NotSignedIn
from backend.services.core.paging import WHOLE, Page, PageRequest
from backend.store.tables import Credential, CredentialKind, Person

_DEFAULT_LIFETIME = timedelta(days=365)


class NewToken(Request):
    name: Annotated[str, Field(max_length=100), AfterValidator(one_line)] = ""
    duration: Duration | None = None
    """How long the token is valid. The maximum is one year."""
    read_only: bool = False
    """The token can only read."""


class TokenView(BaseModel):
    id: str
    name: str
    read_only: bool
    created_at: datetime
    expires_at: datetime


class IssuedToken(TokenView):
    token: str


def create(lab: Lab, actor: Actor, request: NewToken) -> IssuedToken:
    return _create(lab, actor, actor.id, request)


def create_for(lab: Lab, actor: Actor, name: str, request: NewToken) -> IssuedToken:
    actor.must_be_admin("make tokens for others")
    return _create(lab, actor, find(lab, actor, name), request)


def authenticate(lab: Lab, token: str, origin: Origin) -> Actor:
    with lab.database.read() as session:
        if token.startswith(environment_credential.PREFIX):
            return environment_credential.authenticate(lab, session, token.strip(), origin)
        if actor := credentials.authenticate(lab, session, CredentialKind.TOKEN, token, origin):
            return actor
        if restore_hold.backed_up_at(session):
            raise NotSignedIn(
                "The lab was restored from a backup, which has revoked all earlier tokens. Get a "
                "new one: labyard login. An admin can also run this on the portal's host: "
                "labyard-server token NAME"
            )
    raise NotSignedIn("The token is wrong, expired or revoked. Get a new one: labyard login.")


def mine(lab: Lab, actor: Actor, request: PageRequest = WHOLE) -> Page[TokenView]:
    query = (
        select(Credential)
        .where(Credential.person_id == actor.id, Credential.kind == CredentialKind.TOKEN)
        .where(Credential.expires_at > lab.now())
    )
    with lab.database.read() as session:
        page = paging.fetch(session, query, request, [Credential.created_at, Credential.id])
        return page.with_items(TokenView.model_validate(row, from_attributes=True) for row in page)


def revoke(lab: Lab, actor: Actor, token_id: str) -> None:
    with write_transaction(lab, actor) as session:
        row = session.get(Credential, token_id)
        if row is None or row.person_id != actor.id or row.kind is not CredentialKind.TOKEN:
            raise NotFound("You have no such token.")
        session.delete(row)
        topics.announce(session, topics.access(actor.id))
        audit.record(lab, session, actor, "token.revoke", actor.name, _described(row))


def _create(lab: Lab, actor: Actor, person_id: str, request: NewToken) -> IssuedToken:
    with write_transaction(lab, actor) as session:
        person = session.get_one(Person, person_id)
        account_status.must_be_active(lab, person)
        lifetime = request.duration or _DEFAULT_LIFETIME
        row, secret = credentials.issue(lab, session, person.id, CredentialKind.TOKEN, lifetime)
        row.name, row.read_only = request.name, request.read_only
        # Otherwise a stolen token could be renewed for ever.
        row.expires_at = min(row.expires_at, actor.token_expires_at or row.expires_at)
        audit.record(lab, session, actor, "token.create", person.name, _described(row))
    return IssuedToken.model_validate({**row.model_dump(), "token": secret})


def _described(token: Credential) -> str:
    kind = "Read-only" if token.read_only else "Full"
    name = f' "{token.name}"' if token.name else ""
    return (
        f"{kind} token{name} with the id {token.id}, until {token.expires_at:%Y-%m-%d %H:%M} UTC."
    )
