import re

from fastapi import APIRouter, Request, Response

from backend.pages.rendering import page, redirect
from backend.pages.visitors import Form, FormOfAnyone, SignedIn, set_cookie, visitor_of
from backend.services import browsers
from backend.services.errors import NotSignedIn, Problem
from backend.services.lab import Lab
from backend.web.dependencies import TheLab

router = APIRouter()

# Browsers read //host and /\host as another site, and drop tabs and line breaks before they look.
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")


@router.get("/sign-in")
def sign_in_form(request: Request, then: str = "") -> Response:
    return page(request, "sign_in.html", typed={"then": then})


@router.post("/sign-in")
def sign_in(request: Request, form: FormOfAnyone, lab: TheLab) -> Response:
    try:
        cookie = browsers.sign_in(lab, form.get("name", ""), form.pop("password", ""))
    except Problem as problem:
        return page(request, "sign_in.html", problem, form)
    return _signed_in(request, lab, cookie, form.get("then", ""))


@router.get("/sign-in/link")
def sign_in_by_link(request: Request, lab: TheLab, code: str = "") -> Response:
    try:
        return _signed_in(request, lab, browsers.sign_in_by_link(lab, code), "/")
    except NotSignedIn as problem:
        try:
            visitor_of(request, lab)
        except NotSignedIn:
            return page(request, "sign_in.html", problem)
        return redirect("/")  # A second click, in the browser that the first signed in.


@router.post("/sign-out")
def sign_out(request: Request, _: Form, visitor: SignedIn, lab: TheLab) -> Response:
    browsers.sign_out(lab, visitor.cookie)
    response = redirect("/sign-in")
    set_cookie(response, request, lab, "")
    return response


def _signed_in(request: Request, lab: Lab, cookie: str, then: str) -> Response:
    response = redirect(then if _LOCAL_PATH.fullmatch(then) else "/")
    set_cookie(response, request, lab, cookie)
    return response
