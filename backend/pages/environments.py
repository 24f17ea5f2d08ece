from fastapi import APIRouter, Request, Response

from backend.pages.apps.routes import site_of
from backend.pages.asking import choices, spec_fields
from backend.pages.rendering import page, path_of, redirect
from backend.pages.visitors import Form, SignedIn
from backend.services import ssh_keys
from backend.services.actors import Actor
from backend.services.environments import boot_log, view
from backend.services.environments.create import create
from backend.services.environments.delete import delete
from backend.services.environments.extend import Extension, extend
from backend.services.environments.request import NewEnvironment, NewStart
from backend.services.environments.start import start
from backend.services.environments.stop import stop
from backend.services.errors import Conflict, Invalid, Problem
from backend.services.lab import Lab
from backend.services.machines import view as machines
from backend.services.notices import inbox
from backend.services.reservations import view as reservations
from backend.web.dependencies import TheLab

router = APIRouter()


@router.get("/")
def home(request: Request, visitor: SignedIn, lab: TheLab) -> Response:
    return page(
        request,
        "home.html",
        environments=view.listing(lab, visitor.actor),
        notices=inbox.listing(lab, visitor.actor, unread=True),
        reservations=reservations.listing(lab, visitor.actor),
        shared=view.shared_with_me(lab, visitor.actor),
        machines=machines.listing(lab, visitor.actor),
        needs_key=ssh_keys.needs_one(lab, visitor.actor),
    )


@router.get("/ask")
def ask_form(request: Request, visitor: SignedIn, lab: TheLab) -> Response:
    return _ask_page(request, lab, visitor.actor)


@router.post("/ask")
def ask(request: Request, form: Form, visitor: SignedIn, lab: TheLab) -> Response:
    try:
        environment = create(lab, visitor.actor, NewEnvironment.typed(spec_fields(form)))
    except Problem as problem:
        return _ask_page(request, lab, visitor.actor, problem, form)
    return redirect(path_of(environment))


@router.get("/environments/{name}")
def show(request: Request, name: str, visitor: SignedIn, lab: TheLab, owner: str = "") -> Response:
    return _environment_page(request, lab, visitor.actor, name, owner)


@router.get("/environments/{name}/boot-log")
def show_boot_log(
    request: Request, name: str, visitor: SignedIn, lab: TheLab, owner: str = ""
) -> Response:
    log = boot_log.show(lab, visitor.actor, name, owner)
    environment = view.show(lab, visitor.actor, name, owner)
    return page(request, "boot_log.html", environment=environment, log=log.text)


@router.post("/environments/{name}/stop")
def stop_it(name: str, _: Form, visitor: SignedIn, lab: TheLab, owner: str = "") -> Response:
    return redirect(path_of(stop(lab, visitor.actor, name, owner)))


@router.post("/environments/{name}/start")
def start_it(
    request: Request, name: str, form: Form, visitor: SignedIn, lab: TheLab, owner: str = ""
) -> Response:
    try:
        return redirect(path_of(start(lab, visitor.actor, name, NewStart.typed(form), owner)))
    except (Conflict, Invalid) as problem:
        return _environment_page(request, lab, visitor.actor, name, owner, problem)


@router.post("/environments/{name}/extend")
def extend_it(
    request: Request, name: str, form: Form, visitor: SignedIn, lab: TheLab, owner: str = ""
) -> Response:
    try:
        return redirect(path_of(extend(lab, visitor.actor, name, Extension.typed(form), owner)))
    except (Conflict, Invalid) as problem:
        return _environment_page(request, lab, visitor.actor, name, owner, problem)


@router.get("/environments/{name}/delete")
def confirm_deletion(
    request: Request, name: str, visitor: SignedIn, lab: TheLab, owner: str = ""
) -> Response:
    environment = view.show(lab, visitor.actor, name, owner, in_order_to="delete")
    return page(request, "delete.html", environment=environment)


@router.post("/environments/{name}/delete")
def delete_it(name: str, _: Form, visitor: SignedIn, lab: TheLab, owner: str = "") -> Response:
    delete(lab, visitor.actor, name, owner)
    return redirect("/")


def _ask_page(
    request: Request,
    lab: Lab,
    actor: Actor,
    problem: Problem | None = None,
    typed: dict[str, str] | None = None,
) -> Response:
    has_queue = lab.settings.queue.enabled
    return page(request, "ask.html", problem, typed, has_queue=has_queue, **choices(lab, actor))


def _environment_page(
    request: Request, lab: Lab, actor: Actor, name: str, owner: str, problem: Problem | None = None
) -> Response:
    return page(
        request,
        "environment.html",
        problem,
        environment=view.show(lab, actor, name, owner),
        needs_key=ssh_keys.needs_one(lab, actor),
        serves_apps=site_of(request, lab) is not None,
    )
