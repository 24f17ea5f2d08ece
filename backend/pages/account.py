from fastapi import APIRouter, Request, Response

from backend.pages.rendering import page, redirect
from backend.pages.visitors import Form, SignedIn, set_cookie
from backend.services import browsers, tokens
from backend.services.actors import Actor
from backend.services.errors import Problem
from backend.services.lab import Lab
from backend.services.people import local, preferences, view
from backend.services.quotas import view as quotas
from backend.web.dependencies import TheLab

router = APIRouter(prefix="/account")


@router.get("")
def show(request: Request, visitor: SignedIn, lab: TheLab, saved: bool = False) -> Response:
    return _page(request, lab, visitor.actor, saved=saved)


@router.post("/tokens")
def create_token(request: Request, form: Form, visitor: SignedIn, lab: TheLab) -> Response:
    try:
        issued = tokens.create(lab, visitor.actor, tokens.NewToken.typed(form))
    except Problem as problem:
        return _page(request, lab, visitor.actor, problem)
    return _page(request, lab, visitor.actor, issued=issued)


@router.post("/tokens/{token_id}/revoke")
def revoke_token(token_id: str, _: Form, visitor: SignedIn, lab: TheLab) -> Response:
    tokens.revoke(lab, visitor.actor, token_id)
    return redirect("/account")


@router.post("/preferences")
def set_preferences(request: Request, form: Form, visitor: SignedIn, lab: TheLab) -> Response:
    try:
        preferences.set_preferences(lab, visitor.actor, preferences.Preferences.typed(form))
    except Problem as problem:
        return _page(request, lab, visitor.actor, problem)
    return redirect("/account")


@router.post("/password")
def change_password(request: Request, form: Form, visitor: SignedIn, lab: TheLab) -> Response:
    try:
        local.change_password(lab, visitor.actor, local.ChangedPassword.typed(form))
    except Problem as problem:
        return _page(request, lab, visitor.actor, problem)
    # That signed every browser out, and this one stays in.
    response = redirect("/account?saved=true")
    set_cookie(response, request, lab, browsers.cookie_for(lab, visitor.actor))
    return response


def _page(
    request: Request,
    lab: Lab,
    actor: Actor,
    problem: Problem | None = None,
    issued: tokens.IssuedToken | None = None,
    saved: bool = False,
) -> Response:
    return page(
        request,
        "account.html",
        problem,
        tokens=tokens.mine(lab, actor),
        limits=quotas.mine(lab, actor),
        me=view.me(lab, actor),
        has_password=local.has_password(lab, actor),
        url=lab.settings.portal.url,
        issued=issued,
        saved=saved,
    )
