from fastapi import APIRouter

from backend.api.callers import Caller
from backend.api.lists import Items, ThePage
from backend.services import enrolment
from backend.services.machines import maintenance, manage, view
from backend.web.dependencies import TheLab

router = APIRouter(tags=["machines"])


@router.get("/machines")
def list_machines(actor: Caller, lab: TheLab, page: ThePage) -> Items[view.MachineView]:
    return page.of(view.listing(lab, actor), lambda one: [one.name])


@router.post("/enrolments", status_code=201)
def invite_machine(
    body: enrolment.NewEnrolment, actor: Caller, lab: TheLab
) -> enrolment.EnrolmentView:
    return enrolment.invite(lab, actor, body)


@router.patch("/machines/{machine}")
def change_machine(
    machine: str, body: manage.MachineChange, actor: Caller, lab: TheLab
) -> view.MachineView:
    return manage.change(lab, actor, machine, body)


@router.get("/maintenance")
def list_maintenance(
    actor: Caller, lab: TheLab, page: ThePage
) -> Items[maintenance.MaintenanceView]:
    return page.of(maintenance.listing(lab, actor), lambda one: (one.start, one.machine, one.id))


@router.post("/maintenance", status_code=201)
def plan_maintenance(
    body: maintenance.NewMaintenance, actor: Caller, lab: TheLab
) -> maintenance.MaintenanceView:
    return maintenance.plan(lab, actor, body)


@router.delete("/maintenance/{maintenance_id}", status_code=204)
def cancel_maintenance(maintenance_id: str, actor: Caller, lab: TheLab) -> None:
    maintenance.cancel(lab, actor, maintenance_id)
