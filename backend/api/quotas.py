from fastapi import APIRouter

from backend.api.callers import Caller
from backend.api.lists import Items
from backend.services.quotas import manage, view
from backend.web.dependencies import TheLab

router = APIRouter(tags=["quotas"])


@router.get("/me/quota")
def show_my_quota(actor: Caller, lab: TheLab) -> Items[view.LimitView]:
    return Items(items=view.mine(lab, actor))


@router.get("/quotas")
def list_quotas(actor: Caller, lab: TheLab) -> Items[view.QuotaView]:
    return Items(items=view.listing(lab, actor))


@router.post("/quotas", status_code=201)
def set_quota(body: manage.NewQuota, actor: Caller, lab: TheLab) -> view.QuotaView:
    return manage.put(lab, actor, body)


@router.delete("/quotas/{quota_id}", status_code=204)
def remove_quota(quota_id: str, actor: Caller, lab: TheLab) -> None:
    manage.remove(lab, actor, quota_id)
