from fastapi import APIRouter, Request, Response

from backend.pages.admin.machines import machine_page
from backend.pages.rendering import address, local_path, redirect
from backend.pages.visitors import Form, SignedIn
from backend.services.errors import Conflict, Invalid
from backend.services.machines import maintenance
from backend.web.dependencies import TheLab

router = APIRouter()


@router.post("/machines/{machine}/maintenance")
def plan(request: Request, machine: str, form: Form, visitor: SignedIn, lab: TheLab) -> Response:
    """It first shows who is affected, with a second form that holds the times as they were read."""
    actor, is_confirmed = visitor.actor, form.pop("confirmed", "")
    try:
        asked = maintenance.NewMaintenance.typed(form | {"machine": machine})
        if not is_confirmed:
            preview = maintenance.preview(lab, actor, asked)
            return machine_page(request, lab, actor, machine, form, preview=preview)
        maintenance.plan(lab, actor, asked)
    except (Conflict, Invalid) as problem:
        return machine_page(request, lab, actor, machine, form, problem)
    return redirect(address("admin", "machines", machine))


@router.post("/maintenance/{maintenance_id}/cancel")
def cancel(maintenance_id: str, form: Form, visitor: SignedIn, lab: TheLab) -> Response:
    maintenance.cancel(lab, visitor.actor, maintenance_id)
    return redirect(local_path(form.get("then", "/admin/machines")))
