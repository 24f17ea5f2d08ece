"""Routes for an environment's files."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response

from backend.api.callers import Bearer, Caller
from backend.api.parameters import ThePage
from backend.services.admin import event_stream
from backend.services.workloads.files import downloads, uploads
from backend.services.workloads.files.access import Place
from backend.services.workloads.files.views import FileInfoView, FolderView, UploadView
from backend.web import file_transfers

router = APIRouter(prefix="/environments/{name}/files", tags=["files"])

_PATH = (
    "An absolute path, or one relative to the owner's home folder. Percent-encode any bytes that "
    "are not UTF-8."
)
_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
DOWNLOAD: dict[int | str, dict[str, Any]] = {200: {"content": _BYTES}}
_PART: dict[int | str, dict[str, Any]] = {206: {"description": "That range.", "content": _BYTES}}
UPLOAD = {"requestBody": {"content": _BYTES}}
ResumeAfter = Annotated[
    str,
    Query(
        description="To resume a download: continue after this path, which is relative to the "
        "archive's folder."
    ),
]


async def _place(
    name: str,
    request: Request,
    caller: Caller,
    bearer: Bearer,
    owner: str | None = None,
    path: Annotated[str, Query(description=_PATH)] = "",
) -> Place:
    token = bearer.credentials if bearer else None
    reauthenticate = partial(event_stream.reauthenticate, caller.lab, caller.actor, token)
    return Place(name, owner, file_transfers.exact_parameter(request, "path"), reauthenticate)


ThePlace = Annotated[Place, Depends(_place)]


@router.get("")
async def list_files(place: ThePlace, caller: Caller, page: ThePage) -> FolderView:
    """Lists a folder in an environment, up to 1000 entries at a time."""
    return await caller.call(downloads.listing, place, page)


@router.get("/info")
async def show_file(
    place: ThePlace,
    caller: Caller,
    measure: Annotated[
        bool, Query(description="Also return the total size of all files under the path.")
    ] = False,
) -> FileInfoView:
    """Describes a file or folder in an environment. Symbolic links are followed."""
    return await caller.call(downloads.describe, place, measure)


@router.get("/content", response_class=Response, responses=DOWNLOAD | _PART)
async def download_file(place: ThePlace, caller: Caller, request: Request) -> Response:
    """Downloads a file from an environment.

    To get part of it, send the header `Range` with one range, and `If-Range` with the file's
    `ETag`.
    """
    return await file_transfers.send_file(request, caller, place)


@router.get("/archive", response_class=Response, responses=DOWNLOAD)
async def download_folder(
    place: ThePlace,
    caller: Caller,
    request: Request,
    after: ResumeAfter = "",
) -> Response:
    """Downloads a folder as a tar archive.

    For each file that cannot be read, the archive has a note in `labyard-not-copied/`.
    """
    return await file_transfers.send_archive(request, caller, place)


@router.put("/content", response_model=UploadView, openapi_extra=UPLOAD)
async def upload_file(
    place: ThePlace,
    caller: Caller,
    request: Request,
    mode: Annotated[
        str | None,
        Query(pattern="^0?[0-7]{3}$", description="The file's permissions in octal, such as 644."),
    ] = None,
    modified: Annotated[
        int | None, Query(description="The file's modification time, in seconds since 1970.")
    ] = None,
    replace: Annotated[
        bool, Query(description="Whether to replace a file that already exists.")
    ] = True,
) -> Response:
    """Writes the request's body to a file. The file appears only when it is complete."""
    options = {"mode": int(mode, 8) if mode else None, "modified": modified}
    upload = partial(uploads.upload_file, caller.lab, caller.actor, place, may_replace=replace)
    return await file_transfers.receive(request, partial(upload, **options))


@router.put("/archive", response_model=UploadView, openapi_extra=UPLOAD)
async def upload_folder(place: ThePlace, caller: Caller, request: Request) -> Response:
    """Unpacks a tar archive into a folder, which is created if it does not exist.

    In the reply, `failed` lists the files that could not be written.
    """
    upload = partial(uploads.upload_archive, caller.lab, caller.actor, place)
    return await file_transfers.receive(request, upload)
