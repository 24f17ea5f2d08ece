"""Routes for environments."""

from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Response
from fastapi.concurrency import run_in_threadpool

from backend.api.callers import Caller
from backend.api.events import TheWatcher
from backend.api.parameters import IdempotencyKey, Items, ThePage, items
from backend.services.admin import event_stream
from backend.services.core import Description
from backend.services.fleet.allocations import State
from backend.services.scheduler.admission import NewStart
from backend.services.workloads.apps import connections
from backend.services.workloads.environments import events, lifecycle, view
from backend.services.workloads.environments.configuration import Configuration, configure
from backend.services.workloads.environments.disks import HandOver, hand_over
from backend.services.workloads.environments.guarantees import Extension, Override, extend, override
from backend.services.workloads.environments.records import Why
from backend.services.workloads.environments.share import NewShare, share, unshare
from backend.services.workloads.environments.view import EnvironmentView
from backend.services.workloads.projects import setups
from backend.services.workloads.projects.request import EnvironmentRequest
from backend.services.workloads.trash.delete import DeletedView, delete
from backend.web.dependencies import TheLab

router = APIRouter(prefix="/environments", tags=["environments"])

_AT_REST: list[State] = ["running", "stopped"]
_UNCHANGED: dict[int | str, dict[str, Any]] = {304: {"description": "It still has that ETag."}}


@router.post("", status_code=201)
def create_environment(
    body: EnvironmentRequest, caller: Caller, key: IdempotencyKey
) -> EnvironmentView:
    """Creates an environment and begins to start it. The reply does not wait until it runs."""
    return caller.call(setups.create, body, key)


@router.get("")
def list_environments(
    caller: Caller, page: ThePage, owner: str | None = None, everyone: bool = False
) -> Items[EnvironmentView]:
    """Lists the caller's environments, or other people's with `owner` or `everyone`."""
    return items(caller.call(view.listing, owner, everyone, page))


@router.get("/{name}", response_model=EnvironmentView, responses=_UNCHANGED)
async def show_environment(
    name: str,
    watcher: TheWatcher,
    lab: TheLab,
    response: Response,
    owner: str | None = None,
    wait: Annotated[
        float, Query(ge=0, le=60, description="The maximum time to wait, in seconds.")
    ] = 0,
    until: Annotated[list[State] | None, Query(description="The states to wait for.")] = None,
    if_none_match: Annotated[
        str | None,
        Header(description="The ETag of an earlier reply, to wait for any change since then."),
    ] = None,
) -> EnvironmentView | Response:
    """Returns an environment, and can wait for it to change.

    With `wait`, the reply comes when the environment reaches one of the states in `until`, or has
    failed. The default for `until` is `running` and `stopped`.

    With `If-None-Match`, the reply comes when the ETag changes. New usage figures do not change the
    ETag. When `wait` has passed, the reply is the current state, or 304 if the ETag is the same.
    """
    seen = if_none_match and if_none_match.removeprefix("W/").strip('"')
    wanted = until or ([] if seen else _AT_REST)
    async with watcher.during(wait, watcher.is_of_others(owner)) as callers:
        async for actor in callers:
            found = await run_in_threadpool(view.show, lab, actor, name, owner)
            etag = event_stream.digest_of(found)
            if (wanted and found.state in (*wanted, "failed")) or (seen and seen != etag):
                break
    response.headers["ETag"] = f'W/"{etag}"'
    return Response(status_code=304, headers=response.headers) if seen == etag else found


@router.get("/{name}/boot-log")
def show_boot_log(name: str, caller: Caller, owner: str | None = None) -> events.BootLogView:
    """Returns the end of a VM's console output."""
    return caller.call(events.show_boot_log, name, owner)


@router.get("/{name}/events")
def list_environment_events(
    name: str, caller: Caller, page: ThePage, owner: str | None = None
) -> Items[events.EventView]:
    """Lists the latest 200 events in an environment's history, newest first."""
    return items(caller.call(events.listing, name, owner, page))


@router.post("/{name}/stop", status_code=202)
def stop_environment(
    name: str, caller: Caller, owner: str | None = None, body: Why | None = None
) -> EnvironmentView:
    """Stops an environment. Its files are kept, and its resources are released."""
    return caller.call(lifecycle.stop, name, owner, body.reason if body else "")


@router.post("/{name}/start", status_code=202)
def start_environment(
    name: str, caller: Caller, owner: str | None = None, body: NewStart | None = None
) -> EnvironmentView:
    """Starts a stopped environment. The reply does not wait until it runs."""
    return caller.call(lifecycle.start, name, body or NewStart(), owner)


@router.post("/{name}/extend")
def extend_environment(
    name: str, caller: Caller, owner: str | None = None, body: Extension | None = None
) -> EnvironmentView:
    """Extends the guarantee, during which an environment cannot be stopped for someone else."""
    return caller.call(extend, name, body or Extension(), owner)


@router.post("/{name}/override")
def override_guarantee(
    name: str, body: Override, caller: Caller, owner: str | None = None
) -> EnvironmentView:
    """Shortens an environment's guarantee, or extends it beyond its owner's quota.

    The change lasts until the environment next stops.
    """
    return caller.call(override, name, body, owner)


@router.put("/{name}/priority")
def set_priority(
    name: str, body: lifecycle.NewPriority, caller: Caller, owner: str | None = None
) -> EnvironmentView:
    """Changes the priority of an environment that is waiting in the queue."""
    return caller.call(lifecycle.prioritise, name, body, owner)


@router.delete("/{name}", status_code=202)
def delete_environment(
    name: str,
    caller: Caller,
    owner: str | None = None,
    reason: Description = "",
    purge: Annotated[
        bool, Query(description="Delete permanently, instead of moving to the trash.")
    ] = False,
    cancel_reservations: Annotated[
        bool, Query(description="Also cancel the reservations that would start the environment.")
    ] = False,
) -> DeletedView:
    """Stops an environment and moves it to the trash.

    If it belongs to someone else, the owner is sent the `reason`.
    """
    return caller.call(delete, name, owner, reason, purge, cancel_reservations)


@router.post("/{name}/shares", status_code=201)
def share_environment(
    name: str, body: NewShare, caller: Caller, owner: str | None = None
) -> EnvironmentView:
    """Gives a colleague access to an environment, under the owner's account, for a limited time."""
    return caller.call(share, name, body, owner)


@router.delete("/{name}/shares/{colleague}", status_code=204)
def unshare_environment(
    name: str, colleague: str, caller: Caller, owner: str | None = None
) -> None:
    """Ends a colleague's access, with their shells and the programs that they started."""
    caller.call(unshare, name, colleague, owner)


@router.post("/{name}/hand-over")
def hand_environment_over(
    name: str, body: HandOver, caller: Caller, owner: str | None = None
) -> EnvironmentView:
    """Gives the stopped environment of a disabled account to another person."""
    return caller.call(hand_over, name, body, owner)


@router.post("/{name}/resize", status_code=202)
def resize_environment(
    name: str, body: lifecycle.NewSize, caller: Caller, owner: str | None = None
) -> EnvironmentView:
    """Changes an environment's CPUs, memory, GPUs or disk size. Its files are kept."""
    return caller.call(lifecycle.resize, name, body, owner)


@router.post("/{name}/configure")
def configure_environment(
    name: str, body: Configuration, caller: Caller, owner: str | None = None
) -> EnvironmentView:
    """Changes an environment's variables, secrets or on-start command, from its next start."""
    return caller.call(configure, name, body, owner)


@router.post("/{name}/jupyter")
async def start_jupyter(
    name: str, caller: Caller, owner: str | None = None
) -> connections.JupyterView:
    """Starts JupyterLab in an environment, if it is not running, and replies when it is ready."""
    return await caller.call(connections.start_jupyter, name, owner)
