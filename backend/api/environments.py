from fastapi import APIRouter

from backend.api.callers import Caller
from backend.api.lists import Items
from backend.services.environments import boot_log, view
from backend.services.environments.create import create
from backend.services.environments.delete import delete
from backend.services.environments.extend import Extension, extend
from backend.services.environments.hand_over import HandOver, hand_over
from backend.services.environments.prioritise import NewPriority, prioritise
from backend.services.environments.request import NewEnvironment, NewStart
from backend.services.environments.share import NewShare, share, unshare
from backend.services.environments.start import start
from backend.services.environments.stop import stop
from backend.services.environments.view import EnvironmentView
from backend.web.dependencies import TheLab

router = APIRouter(prefix="/environments", tags=["environments"])


@router.post("", status_code=201)
def create_environment(body: NewEnvironment, actor: Caller, lab: TheLab) -> EnvironmentView:
    return create(lab, actor, body)


@router.get("")
def list_environments(
    actor: Caller, lab: TheLab, owner: str | None = None, everyone: bool = False
) -> Items[EnvironmentView]:
    return Items(items=view.listing(lab, actor, owner, everyone))


@router.get("/{name}")
def show_environment(
    name: str, actor: Caller, lab: TheLab, owner: str | None = None
) -> EnvironmentView:
    return view.show(lab, actor, name, owner)


@router.get("/{name}/boot-log")
def show_boot_log(
    name: str, actor: Caller, lab: TheLab, owner: str | None = None
) -> boot_log.BootLogView:
    return boot_log.show(lab, actor, name, owner)


@router.post("/{name}/stop", status_code=202)
def stop_environment(
    name: str, actor: Caller, lab: TheLab, owner: str | None = None
) -> EnvironmentView:
    return stop(lab, actor, name, owner)


@router.post("/{name}/start", status_code=202)
def start_environment(
    name: str, actor: Caller, lab: TheLab, owner: str | None = None, body: NewStart | None = None
) -> EnvironmentView:
    return start(lab, actor, name, body or NewStart(), owner)


@router.post("/{name}/extend")
def extend_environment(
    name: str, actor: Caller, lab: TheLab, owner: str | None = None, body: Extension | None = None
) -> EnvironmentView:
    return extend(lab, actor, name, body or Extension(), owner)


@router.put("/{name}/priority")
def set_priority(
    name: str, body: NewPriority, actor: Caller, lab: TheLab, owner: str | None = None
) -> EnvironmentView:
    return prioritise(lab, actor, name, body, owner)


@router.delete("/{name}", status_code=202)
def delete_environment(
    name: str, actor: Caller, lab: TheLab, owner: str | None = None
) -> EnvironmentView:
    return delete(lab, actor, name, owner)


@router.post("/{name}/shares", status_code=201)
def share_environment(
    name: str, body: NewShare, actor: Caller, lab: TheLab, owner: str | None = None
) -> EnvironmentView:
    return share(lab, actor, name, body, owner)


@router.delete("/{name}/shares/{colleague}", status_code=204)
def unshare_environment(
    name: str, colleague: str, actor: Caller, lab: TheLab, owner: str | None = None
) -> None:
    unshare(lab, actor, name, colleague, owner)


@router.post("/{name}/hand-over")
def hand_environment_over(
    name: str, body: HandOver, actor: Caller, lab: TheLab, owner: str | None = None
) -> EnvironmentView:
    return hand_over(lab, actor, name, body, owner)
