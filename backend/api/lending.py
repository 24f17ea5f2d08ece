"""Routes for lending."""

from typing import Annotated

from fastapi import APIRouter, Query

from backend.api.callers import Caller
from backend.api.parameters import Items, ThePage, items
from backend.services.workloads.lending import htcondor, templates, view
from backend.services.workloads.lending.templates import NewTemplate, TemplateChange
from backend.services.workloads.lending.view import LoanView, TemplateView

router = APIRouter(prefix="/lending", tags=["lending"])


@router.get("/templates")
def list_templates(caller: Caller, page: ThePage) -> Items[TemplateView]:
    """Lists the lending templates, each of which keeps a command running on idle resources."""
    return items(caller.call(view.listing, page))


@router.post("/templates", status_code=201)
def set_template(body: NewTemplate, caller: Caller) -> TemplateView:
    """Creates or replaces a lending template, which keeps a command running on idle resources."""
    return caller.call(templates.put, body)


@router.post("/htcondor", status_code=201)
def lend_to_htcondor(body: htcondor.NewPool, caller: Caller) -> TemplateView:
    """Creates a lending template that runs execute nodes for an HTCondor pool."""
    return caller.call(htcondor.put, body)


@router.get("/templates/{template}")
def show_template(template: str, caller: Caller) -> TemplateView:
    """Returns a lending template."""
    return caller.call(view.show, template)


@router.put("/templates/{template}/limit")
def limit_template(template: str, body: TemplateChange, caller: Caller) -> TemplateView:
    """Limits how many of a lending template's environments run at the same time."""
    return caller.call(templates.limit, template, body)


@router.delete("/templates/{template}", status_code=204)
def remove_template(template: str, caller: Caller) -> None:
    """Removes a lending template, and stops its environments."""
    caller.call(templates.remove, template)


@router.get("/templates/{template}/environments", summary="List Template Environments")
def list_loans(template: str, caller: Caller, page: ThePage) -> Items[LoanView]:
    """Lists the environments of a lending template."""
    return items(caller.call(view.environments, template, page))


@router.get("/templates/{template}/log", summary="Read Template Log")
def read_lent_log(
    template: str, caller: Caller, environment: Annotated[str | None, Query(max_length=64)] = None
) -> view.LentLogView:
    """Returns the log of one of a lending template's environments."""
    return caller.call(view.read_log, template, environment)
