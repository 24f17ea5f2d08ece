from fastapi import APIRouter

from backend.api.callers import Caller
from backend.api.lists import Items
from backend.services import enrolment, machines
from backend.web.dependencies import TheLab

router = APIRouter(tags=["machines"])


@router.get("/machines")
def list_machines(actor: Caller, lab: TheLab) -> Items[machines.MachineView]:
    return Items(items=machines.listing(lab, actor))


@router.post("/enrolments", status_code=201)
def invite_machine(
    body: enrolment.NewEnrolment, actor: Caller, lab: TheLab
) -> enrolment.EnrolmentView:
    return enrolment.invite(lab, actor, body)
