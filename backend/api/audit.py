from typing import Annotated

from fastapi import APIRouter, Query

from backend.api.callers import Caller
from backend.api.lists import Items
from backend.services import audit
from backend.web.dependencies import TheLab

router = APIRouter(tags=["audit"])


@router.get("/audit")
def search_the_audit_log(
    asked: Annotated[audit.Search, Query()], actor: Caller, lab: TheLab
) -> Items[audit.AuditView]:
    return Items(items=audit.search(lab, actor, asked))
