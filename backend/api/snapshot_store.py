"""The snapshot store: its state for admins, and restic's REST protocol for machines and cleaner."""

import base64
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Path, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.requests import ClientDisconnect

from backend.api.callers import Caller, CallingAgent
from backend.protocol.quantities import GIB
from backend.protocol.snapshots import StoreCheck
from backend.services.admin.snapshot_store import access, view
from backend.services.admin.snapshot_store.access import Access, Kind
from backend.services.catalog.snapshot_store.errors import StoreFailure
from backend.services.core import Invalid, NotFound, NotSignedIn
from backend.web.dependencies import TheLab, TheStore
from backend.web.guards import allow_body

router = APIRouter(tags=["machines"])
agent_router = APIRouter(prefix="/agent/store", include_in_schema=False)

# A pack has about 16M, but the listing of one folder is never split between packs.
_LARGEST_FILE = 4 * GIB
_LISTING_TYPE = "application/vnd.x.restic.rest.v2"


@router.get("/snapshot-store")
async def show_snapshot_store(caller: Caller, store: TheStore) -> view.StoreView:
    """Tests the storage for snapshots by writing a small file.

    If that fails, `state` and `problem` say why.
    """
    return await caller.call(view.check, store)


async def _open(
    repository: str, lab: TheLab, store: TheStore, authorization: Annotated[str, Header()] = ""
) -> Access:
    scheme, _, encoded = authorization.partition(" ")
    credential = ""
    with suppress(ValueError):
        credential = base64.b64decode(encoded).decode().partition(":")[2]
    if scheme.lower() != "basic" or not credential:
        raise NotSignedIn("Send the machine's credential as the password of basic authentication.")
    if not re.fullmatch(r"[0-9a-f]{32}", repository):
        raise NotFound("There is no such repository.")
    return await access.open_repository(lab, store, credential, repository)


Repository = Annotated[Access, Depends(_open)]
FileName = Annotated[str, Path(pattern=r"^[0-9a-f]{64}$")]


@agent_router.post("/check", status_code=204)
async def check_store(body: StoreCheck, _: CallingAgent, lab: TheLab, store: TheStore) -> None:
    await access.check(lab, store, body.for_writing)


@agent_router.get("/{repository}/config")
async def read_config(opened: Repository) -> Response:
    size, blocks = await opened.config()
    return _download(blocks, 200, {"Content-Length": str(size)})


@agent_router.get("/{repository}/{kind}/")
async def list_files(opened: Repository, kind: Kind) -> Response:
    files = [{"name": name, "size": size} for name, size in (await opened.sizes(kind)).items()]
    return JSONResponse(files, media_type=_LISTING_TYPE)


@agent_router.get("/{repository}/{kind}/{file}")
async def read_file(opened: Repository, kind: Kind, file: FileName, request: Request) -> Response:
    asked = re.fullmatch(r"bytes=(\d{1,15})-(\d{0,15})", request.headers.get("range", ""))
    start, stop = (int(asked[1]), int(asked[2]) + 1 if asked[2] else None) if asked else (0, None)
    if stop is not None and stop <= start:
        raise Invalid("The range ends before it begins.")
    size, blocks = await opened.read(kind, file, start, stop)
    if not asked:
        return _download(blocks, 200, {"Content-Length": str(size)})
    if start >= size:
        return Response(status_code=416, headers={"Content-Range": f"bytes */{size}"})
    stop = min(size, stop or size)
    part = f"bytes {start}-{stop - 1}/{size}"
    return _download(blocks, 206, {"Content-Length": str(stop - start), "Content-Range": part})


@agent_router.post("/{repository}/{kind}/{file}")
async def add_file(
    opened: Repository,
    kind: Kind,
    file: FileName,
    content_length: Annotated[int, Header(ge=1)],
    request: Request,
) -> Response:
    allow_body(request.scope, _LARGEST_FILE)
    await opened.add(kind, file, request.stream(), content_length)
    return Response()


@agent_router.delete("/{repository}/{kind}/{file}")
async def delete_file(opened: Repository, kind: Kind, file: FileName) -> Response:
    await opened.delete(kind, file)
    return Response()


def _download(blocks: AsyncIterator[bytes], status: int, headers: dict[str, str]) -> Response:
    async def until_failure() -> AsyncIterator[bytes]:
        try:
            async for block in blocks:
                yield block
        except (StoreFailure, OSError):
            raise ClientDisconnect from None  # The reply has begun, so it can only be cut short.

    return StreamingResponse(until_failure(), status, headers, "application/octet-stream")
