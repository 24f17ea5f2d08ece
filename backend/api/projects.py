"""Routes for the set-up of an environment's project."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool

from backend.api.callers import Caller
from backend.api.events import TheWatcher
from backend.services.workloads.projects import setups, view
from backend.services.workloads.projects.request import SetupReport
from backend.services.workloads.projects.view import SetupView
from backend.web.dependencies import TheLab

router = APIRouter(prefix="/environments/{name}/setup", tags=["projects"])


@router.get("")
async def show_setup(
    name: str,
    watcher: TheWatcher,
    lab: TheLab,
    owner: str | None = None,
    since: Annotated[
        int | None, Query(ge=0, description="Also return the output, starting from this offset.")
    ] = None,
    seen: Annotated[
        str | None,
        Query(description="The `revision` from the previous reply, to wait until it changes."),
    ] = None,
    wait: Annotated[
        float, Query(ge=0, le=60, description="The maximum time to wait, in seconds.")
    ] = 0,
) -> SetupView:
    """Returns the state and output of a project's set-up."""
    async with watcher.during(wait, watcher.is_of_others(owner)) as callers:
        async for actor in callers:
            found = await run_in_threadpool(view.show, lab, actor, name, owner, since)
            if found.revision != seen:
                break
    return found


@router.post("", status_code=202)
def repeat_setup(
    name: str, caller: Caller, owner: str | None = None, body: setups.Again | None = None
) -> SetupView:
    """Repeats a project's set-up, using the project's files as they are in the environment now."""
    return caller.call(setups.again, name, body or setups.Again(), owner)


@router.post("/delivered")
def deliver_project(name: str, caller: Caller, owner: str | None = None) -> SetupView:
    """Tells the portal that the project's folder has been uploaded to /workspaces/.arriving."""
    return caller.call(setups.deliver, name, owner)


@router.post("/reports")
def report_setup(
    name: str, body: SetupReport, caller: Caller, owner: str | None = None
) -> SetupView:
    """Reports the progress of a set-up. Only the set-up program in the environment calls this."""
    return caller.call(setups.record_report, name, body, owner)
