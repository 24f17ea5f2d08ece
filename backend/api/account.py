"""The caller's own account, tokens and keys."""

from fastapi import APIRouter

from backend.api.callers import Caller
from backend.api.lists import Items
from backend.services import people, ssh_keys, tokens
from backend.web.dependencies import TheLab

router = APIRouter(tags=["account"])


@router.get("/me")
def show_me(actor: Caller) -> people.PersonView:
    return people.PersonView.of(actor)


@router.put("/me/password", status_code=204)
def change_password(body: people.ChangedPassword, actor: Caller, lab: TheLab) -> None:
    people.change_password(lab, actor, body)


@router.post("/tokens", status_code=201)
def create_token(body: tokens.PasswordForToken, lab: TheLab) -> tokens.IssuedToken:
    return tokens.for_password(lab, body)


@router.get("/tokens")
def list_tokens(actor: Caller, lab: TheLab) -> Items[tokens.TokenView]:
    return Items(items=tokens.mine(lab, actor))


@router.delete("/tokens/{token_id}", status_code=204)
def revoke_token(token_id: str, actor: Caller, lab: TheLab) -> None:
    tokens.revoke(lab, actor, token_id)


@router.post("/ssh-keys", status_code=201)
def add_key(body: ssh_keys.NewKey, actor: Caller, lab: TheLab) -> ssh_keys.KeyView:
    return ssh_keys.add(lab, actor, body)


@router.get("/ssh-keys")
def list_keys(actor: Caller, lab: TheLab) -> Items[ssh_keys.KeyView]:
    return Items(items=ssh_keys.mine(lab, actor))


@router.delete("/ssh-keys/{key_id}", status_code=204)
def remove_key(key_id: str, actor: Caller, lab: TheLab) -> None:
    ssh_keys.remove(lab, actor, key_id)
