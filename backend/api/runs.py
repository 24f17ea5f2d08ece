"""Routes for runs."""

import hashlib
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Header, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import AfterValidator, AwareDatetime

from backend.api.callers import Bearer, Caller
from backend.api.events import TheWatcher, Watcher
from backend.api.files import DOWNLOAD, ResumeAfter
from backend.api.parameters import IdempotencyKey, Items, ThePage, items
from backend.services.admin import event_stream
from backend.services.workloads.environments.lifecycle import NewPriority
from backend.services.workloads.runs import logs, manage, results, stdin, view
from backend.services.workloads.runs.request import NewRun
from backend.services.workloads.runs.submit import submit
from backend.services.workloads.runs.view import RunView
from backend.web import file_transfers
from backend.web.dependencies import TheLab

router = APIRouter(prefix="/runs", tags=["runs"])

_EARLIEST, _LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)
_UNCHANGED: dict[int | str, dict[str, Any]] = {304: {"description": "It still has that ETag."}}

Run = Annotated[
    str,
    Path(
        description="The run's ID, such as 12, or 12.3 for a task. A name means the caller's "
        "newest run of that name."
    ),
]
Wait = Annotated[float, Query(ge=0, le=60, description="The maximum time to wait, in seconds.")]
Offset = Annotated[
    int,
    Query(
        ge=0,
        lt=2**62,
        description="Where to continue reading. The previous reply gives this value.",
    ),
]
Moment = Annotated[AwareDatetime, AfterValidator(lambda at: min(max(at, _EARLIEST), _LATEST))]
Part = TypeVar("Part", results.LogView, results.OutputView)


@router.post("", status_code=201)
def create_run(body: NewRun, caller: Caller, key: IdempotencyKey) -> RunView:
    """Submits a run: one command in a new environment, which stops when the command exits."""
    return caller.call(submit, body, key)


@router.get("")
def list_runs(
    caller: Caller,
    page: ThePage,
    owner: str | None = None,
    everyone: bool = False,
    ended: bool | None = None,
    since: Annotated[
        Moment | None, Query(description="Leave out the runs that had ended by this time.")
    ] = None,
) -> Items[RunView]:
    """Lists runs, newest first. The default `limit` is 100."""
    page = page.with_default_limit(100)
    return items(caller.call(view.listing, page, owner, everyone, ended, since))


@router.get("/{run}", response_model=RunView, responses=_UNCHANGED)
async def show_run(
    run: Run,
    watcher: TheWatcher,
    lab: TheLab,
    response: Response,
    wait: Wait = 0,
    if_none_match: Annotated[
        str | None,
        Header(description="The ETag of an earlier reply, to wait for any change since then."),
    ] = None,
) -> RunView | Response:
    """Returns a run, and can wait for it to change.

    With `wait`, the reply comes when the run has ended.

    With `If-None-Match`, the reply comes when the ETag changes. New output does not change the
    ETag. When `wait` has passed, the reply is the current state, or 304 if the ETag is the same.
    """
    seen = if_none_match and if_none_match.removeprefix("W/").strip('"')
    async with watcher.during(wait, also_of_others=True) as callers:
        async for actor in callers:
            found = await run_in_threadpool(view.show, lab, actor, run)
            etag = hashlib.sha256(found.model_dump_json(exclude={"log_bytes"}).encode()).hexdigest()
            if found.ended_at or (seen and seen != etag):
                break
    response.headers["ETag"] = f'W/"{etag}"'
    return Response(status_code=304, headers=response.headers) if seen == etag else found


@router.get("/{run}/tasks")
def list_tasks(run: Run, caller: Caller, page: ThePage) -> Items[RunView]:
    """Lists the tasks of an array."""
    return items(caller.call(view.tasks, run, page))


@router.get("/{run}/log")
async def read_log(
    run: Run, caller: Caller, watcher: TheWatcher, offset: Offset = 0, wait: Wait = 0
) -> results.LogView:
    """Returns a run's standard output and standard error as one text.

    With `wait`, the reply comes when there is new output or the run has ended.
    """
    return await _once_there_is_more(results.log, run, caller, watcher, offset, wait)


@router.get("/{run}/output")
async def read_output(
    run: Run,
    caller: Caller,
    watcher: TheWatcher,
    offset: Offset = 0,
    wait: Wait = 0,
    attempt: Annotated[
        int | None,
        Query(ge=1, description="Return only the output of the attempt with this number."),
    ] = None,
) -> results.OutputView:
    """Returns the log's exact bytes, with standard output and standard error separate."""
    read = partial(results.output, attempt=attempt)
    return await _once_there_is_more(read, run, caller, watcher, offset, wait)


@router.post("/{run}/input")
def send_input(run: Run, body: stdin.NewInput, caller: Caller) -> stdin.InputView:
    """Sends a piece of standard input to a run that was submitted with `"stdin": "sent"`."""
    return caller.call(stdin.add, run, body)


@router.delete("/{run}/input")
def abandon_input(run: Run, caller: Caller) -> stdin.InputView:
    """Tells the portal that the rest of a run's standard input will not be sent.

    If the run has already received part of its input, it is stopped.
    """
    return caller.call(stdin.abandon, run)


@router.get("/{run}/files")
def fetch_files(run: Run, caller: Caller) -> results.FilesView:
    """Returns the files that a run wrote, as a zip file. For large files, use `/files/archive`."""
    return caller.call(results.files, run)


@router.get("/{run}/files/archive", response_class=Response, responses=DOWNLOAD)
async def download_run_files(
    run: Run,
    caller: Caller,
    bearer: Bearer,
    request: Request,
    after: ResumeAfter = "",
    rest_of: Annotated[
        str,
        Query(description="To resume inside a file: its path and its ETag, separated by a space."),
    ] = "",
    rest_from: Annotated[
        int,
        Query(
            ge=0,
            lt=2**62,
            description="The number of bytes of that file that were already received.",
        ),
    ] = 0,
) -> Response:
    """Downloads the files that a run wrote, as a tar archive of any size.

    The archive contains one folder. For an array, that folder has a subfolder for each task.
    """
    token = bearer.credentials if bearer else None
    reauthenticate = partial(event_stream.reauthenticate, caller.lab, caller.actor, token)
    return await file_transfers.send_results(request, caller, run, reauthenticate, rest_from)


@router.post("/{run}/requeue", status_code=202)
def requeue_run(run: Run, caller: Caller) -> RunView:
    """Stops a run that was submitted with `retries`, and starts another attempt."""
    return caller.call(manage.requeue, run)


@router.post("/{run}/cancel", status_code=202)
def cancel_run(run: Run, caller: Caller) -> RunView:
    """Cancels a run. Its programs get SIGTERM, and later SIGKILL."""
    return caller.call(manage.cancel, run)


@router.put("/{run}/priority")
def set_run_priority(run: Run, body: NewPriority, caller: Caller) -> RunView:
    """Changes the priority of a run that is waiting in the queue."""
    return caller.call(manage.prioritise, run, body)


@router.delete("/{run}", status_code=204, summary="Delete Run")
def forget_run(run: Run, caller: Caller, with_files: bool = False) -> None:
    """Deletes a run that has ended, with its log."""
    caller.call(manage.forget, run, with_files)


async def _once_there_is_more(
    read: Callable[..., Part], run: str, caller: Caller, watcher: Watcher, offset: int, wait: float
) -> Part:
    async with watcher.during(wait, False, logs.topic(caller.actor.id)) as callers:
        async for actor in callers:
            found = await run_in_threadpool(read, caller.lab, actor, run, offset)
            if found.offset > offset or found.is_complete:
                break
    return found
