from fastapi import APIRouter

from backend.api.callers import Caller
from backend.api.lists import Items
from backend.services.notices import inbox, outbox
from backend.web.dependencies import TheLab

router = APIRouter(tags=["notices"])


@router.get("/notices")
def list_notices(actor: Caller, lab: TheLab, unread: bool = False) -> Items[inbox.NoticeView]:
    return Items(items=inbox.listing(lab, actor, unread))


@router.post("/notices/read", status_code=204)
def mark_notices_read(body: inbox.Seen, actor: Caller, lab: TheLab) -> None:
    inbox.mark_read(lab, actor, body)


@router.get("/outbox")
def list_unsent(actor: Caller, lab: TheLab) -> Items[outbox.UnsentView]:
    return Items(items=outbox.unsent(lab, actor))
