"""Routes for the caller's own account, tokens, keys, secrets and notifications."""

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from backend.api.callers import Bearer, Caller, caller_of
from backend.api.parameters import Items, ThePage, items
from backend.services.accounts import (
    local_accounts,
    notifications,
    outbox,
    people,
    ssh_keys,
    tokens,
)
from backend.services.accounts.authentication import by_password
from backend.services.core import Invalid
from backend.services.workloads import secrets
from backend.web.dependencies import TheLab, TheOrigin

router = APIRouter(tags=["account"])
notices_router = APIRouter(tags=["notices"])


class TokenRequest(tokens.NewToken):
    """Without a name and a password, the call needs a Kerberos ticket or another token."""

    username: str | None = Field(default=None, max_length=256)
    password: str | None = Field(default=None, max_length=1024, repr=False)


@router.get("/me", summary="Show My Account")
def show_me(caller: Caller) -> people.PersonView:
    """Returns the account of the caller, who is the person that the token belongs to."""
    return caller.call(people.me)


@router.put("/me/preferences")
def set_preferences(body: people.Preferences, caller: Caller) -> people.PersonView:
    """Sets the caller's preferences, such as their time zone."""
    return caller.call(people.set_preferences, body)


@router.put("/me/password", status_code=204)
def change_password(body: local_accounts.ChangedPassword, caller: Caller) -> None:
    """Changes the password of the caller's local account."""
    caller.call(local_accounts.change_password, body)


@router.post("/tokens", status_code=201)
async def create_token(
    request: Request,
    response: Response,
    lab: TheLab,
    origin: TheOrigin,
    bearer: Bearer,
    body: TokenRequest | None = None,
) -> tokens.IssuedToken:
    """Creates an API token. Its value is returned only this once."""
    body = body or TokenRequest()
    if body.username is not None and body.password is not None:
        actor = await lab.in_auth_pool(by_password, lab, body.username, body.password, origin)
    elif body.username is None and body.password is None:
        actor = await caller_of(request, response, lab, origin, bearer)
    else:
        field = "username" if body.username is None else "password"
        raise Invalid(f"{field} is missing.", field=field)
    return await run_in_threadpool(tokens.create, lab, actor, body)


@router.get("/tokens")
def list_tokens(caller: Caller, page: ThePage) -> Items[tokens.TokenView]:
    """Lists the caller's tokens, without their values."""
    return items(caller.call(tokens.mine, page))


@router.delete("/tokens/{token_id}", status_code=204)
def revoke_token(token_id: str, caller: Caller) -> None:
    """Revokes one of the caller's tokens, so that it no longer works."""
    caller.call(tokens.revoke, token_id)


@router.post("/ssh-keys", status_code=201)
def add_key(body: ssh_keys.NewKey, caller: Caller) -> ssh_keys.KeyView:
    """Adds a public SSH key to the caller's account."""
    return caller.call(ssh_keys.add, body)


@router.get("/ssh-keys")
def list_keys(caller: Caller, page: ThePage) -> Items[ssh_keys.KeyView]:
    """Lists the caller's public SSH keys."""
    return items(caller.call(ssh_keys.mine, page))


@router.delete("/ssh-keys/{key_id}", status_code=204)
def remove_key(key_id: str, caller: Caller) -> None:
    """Removes a public SSH key from the caller's account."""
    caller.call(ssh_keys.remove, key_id)


@router.post("/secrets", status_code=201)
def set_secret(body: secrets.NewSecret, caller: Caller) -> secrets.SecretView:
    """Stores a secret in encrypted form, replacing any of that name. No route returns the value."""
    return caller.call(secrets.put, body)


@router.get("/secrets")
def list_secrets(caller: Caller, page: ThePage) -> Items[secrets.SecretView]:
    """Lists the caller's secrets, without their values."""
    return items(caller.call(secrets.listing, page))


@router.delete("/secrets/{secret_name}")
def remove_secret(secret_name: str, caller: Caller) -> secrets.SecretView:
    """Deletes a secret, and removes it from the environments that use it."""
    return caller.call(secrets.remove, secret_name)


@notices_router.get("/notices")
def list_notices(
    caller: Caller, page: ThePage, unread: bool = False
) -> Items[notifications.NoticeView]:
    """Lists the caller's notifications, newest first. The default `limit` is 200."""
    return items(caller.call(notifications.listing, unread, page))


@notices_router.post("/notices/read", status_code=204)
def mark_notices_read(body: notifications.Seen, caller: Caller) -> None:
    """Marks the caller's notifications as read."""
    caller.call(notifications.mark_read, body)


@notices_router.get("/outbox", summary="List Unsent Notifications")
def list_unsent(caller: Caller, page: ThePage) -> Items[outbox.UnsentView]:
    """Lists unsent mail and webhook notifications, newest first. The default `limit` is 200."""
    return items(caller.call(outbox.unsent, page))
