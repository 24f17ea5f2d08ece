"""Routes for uploading a run's files."""

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool

from backend.api.callers import Caller
from backend.api.files import UPLOAD
from backend.services.workloads.runs import uploads
from backend.web.guards import allow_body

router = APIRouter(prefix="/uploads", tags=["runs"])


@router.get("/limits")
def show_upload_limits(caller: Caller) -> uploads.LimitsView:
    """Returns the size limits for the files that are uploaded for a run."""
    return caller.call(uploads.limits)


@router.post("", status_code=201)
def begin_upload(body: uploads.NewUpload, caller: Caller) -> uploads.RunUploadView:
    """Begins an upload for a run, by listing the pieces of a tar archive.

    The reply says which pieces the lab does not have yet. Only those need to be sent.
    """
    return caller.call(uploads.begin, body)


@router.put("/{upload}/pieces", status_code=204, openapi_extra=UPLOAD)
async def send_upload_pieces(upload: str, caller: Caller, request: Request) -> None:
    """Sends the missing pieces of an upload.

    Compress each piece with zlib. Before each one, put its length as four bytes in big-endian
    order.
    """
    allow_body(request.scope, uploads.LARGEST_REQUEST)
    await run_in_threadpool(caller.call, uploads.add_pieces, upload, await request.body())
