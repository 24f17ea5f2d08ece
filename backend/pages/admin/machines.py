"""Adding, changing, draining and retiring machines, and planning their maintenance."""

import hashlib
from dataclasses import dataclass
from datetime import datetime

from fastapi import APIRouter, Response

from backend.pages import words
from backend.pages.edits import EditedForm
from backend.pages.paging import NumberedPage, first_page
from backend.pages.rendering import address, local_path, redirect
from backend.pages.visitors import REFUSALS, Form, SignedIn, Visitor
from backend.services.admin import enrolment, overview
from backend.services.admin.machines import (
    impact,
    maintenance,
    manage,
    recovery,
    retirement,
    self_test,
    view,
)
from backend.services.admin.machines.impact import Affected
from backend.services.core import Invalid
from backend.services.core.paging import PageRequest
from backend.services.workloads.environments import view as environments
from backend.services.workloads.reservations import view as reservations

router = APIRouter()

# What a blank field or a box that is not ticked means, in each of the page's forms.
_BLANKS = {
    "offer": {"labels": "", "shares_cards": "false"},
    "hold": {"held_cpus": "0", "held_memory": "0", "held_cards": ""},
}


@dataclass(frozen=True)
class Question:
    """Lists whom an action affects, above a second form that confirms the action."""

    title: str
    button: str
    affected: list[Affected]
    fields: dict[str, str]
    """What the second form sends."""

    @property
    def answer(self) -> str:
        """This confirms only this list, so that nobody loses something without being shown."""
        losses = [entry.model_dump_json() for entry in self.affected if entry.is_promised]
        return hashlib.sha256("".join(losses).encode()).hexdigest()

    @property
    def has_losses(self) -> bool:
        return any(entry.is_promised for entry in self.affected)

    def is_answered_by(self, confirmed: str) -> bool:
        return confirmed == self.answer if self.has_losses else bool(confirmed)


@router.get("/machines")
def list_machines(visitor: SignedIn, paging: NumberedPage) -> Response:
    return _list_page(visitor, paging)


@router.post("/machines")
def add(visitor: SignedIn, form: Form) -> Response:
    try:
        invited = visitor.call(enrolment.invite, enrolment.NewEnrolment.typed(form))
    except Invalid as problem:
        return _list_page(visitor.refused(problem, form), first_page())
    return _list_page(visitor, first_page(), invited)


@router.get("/machines/{machine}")
def show(visitor: SignedIn, machine: str) -> Response:
    return _machine_page(visitor, machine)


@router.post("/machines/{machine}")
def change(visitor: SignedIn, edits: EditedForm, machine: str) -> Response:
    blanks = _BLANKS.get(visitor.request.state.form_id, {})
    fields = {name: blank for name, blank in blanks.items() if edits.has_changed(name)}
    fields |= {name: text for name, text in edits.changed.items() if text.strip()}
    try:
        if not edits.is_untouched:
            visitor.call(manage.change, machine, manage.MachineChange.whole(fields))
    except REFUSALS as problem:
        return show(visitor.refused(problem, edits.form), machine)
    return redirect(address("admin", "machines", machine))


@router.post("/machines/{machine}/drain")
def drain_or_resume(visitor: SignedIn, form: Form, machine: str) -> Response:
    confirmed = form.pop("confirmed", "")
    try:
        asked = manage.MachineChange.typed(form)
        if asked.drained and (affected := visitor.call(impact.preview_drain, machine).affected):
            fields = {"form_id": "drain", "drained": "true", "reason": asked.reason}
            question = Question(f'Drain "{machine}"?', "Drain it", affected, fields)
            if not question.is_answered_by(confirmed):
                return _machine_page(visitor.with_input(form), machine, question)
        visitor.call(manage.change, machine, asked)
    except REFUSALS as problem:
        return show(visitor.refused(problem, form), machine)
    return redirect(address("admin", "machines", machine))


@router.post("/machines/{machine}/self-test")
def run_self_test(visitor: SignedIn, machine: str) -> Response:
    visitor.call(self_test.request, machine)
    return redirect(address("admin", "machines", machine))


@router.post("/machines/{machine}/retire")
def retire(visitor: SignedIn, form: Form, machine: str) -> Response:
    confirmed = form.pop("confirmed", "")
    try:
        asked = retirement.Retirement.typed(form)
        if asked.give_up_disks:
            question = Question(
                f'Give up the disks on "{machine}"? This cannot be undone.',
                "Give up the disks and retire the machine",
                visitor.call(retirement.preview, machine, asked).affected,
                {"form_id": "retire", "give_up_disks": "true", "reason": asked.reason},
            )
            if not question.is_answered_by(confirmed):
                return _machine_page(visitor.with_input(form), machine, question)
        result = visitor.call(retirement.retire, machine, asked)
    except REFUSALS as problem:
        return show(visitor.refused(problem, form), machine)
    return redirect("/admin/machines" if result.retired else address("admin", "machines", machine))


@router.post("/machines/{machine}/recover")
def recover(visitor: SignedIn, form: Form, machine: str) -> Response:
    confirmed = form.pop("confirmed", "")
    try:
        affected = visitor.call(recovery.preview, machine).affected
        title, fields = f'Recover these environments from "{machine}"?', {"form_id": "recover"}
        if not confirmed:
            question = Question(title, "Recover them", affected, fields)
            return _machine_page(visitor.with_input(form), machine, question)
        visitor.call(recovery.recover, machine)
    except REFUSALS as problem:
        return show(visitor.refused(problem, form), machine)
    return redirect(address("admin", "machines", machine))


@router.post("/machines/{machine}/maintenance")
def plan_maintenance(visitor: SignedIn, form: Form, machine: str) -> Response:
    confirmed = form.pop("confirmed", "")
    try:
        asked = maintenance.NewMaintenance.typed(form | {"machine": machine})
        preview = visitor.call(maintenance.preview, asked)
        question = _maintenance_question(preview, asked.reason, visitor.lab.now())
        # Without `force`, planning refuses by itself if anyone would lose time.
        if not confirmed or (asked.force and not question.is_answered_by(confirmed)):
            return _machine_page(visitor.with_input(form), machine, question)
        visitor.call(maintenance.plan, asked)
    except REFUSALS as problem:
        return show(visitor.refused(problem, form), machine)
    return redirect(address("admin", "machines", machine))


@router.post("/maintenance/{maintenance_id}/cancel")
def cancel_maintenance(visitor: SignedIn, form: Form, maintenance_id: str) -> Response:
    cancelled = visitor.call(maintenance.cancel, maintenance_id)
    then = local_path(form.get("then", "/admin/machines"))
    if not cancelled.restored:
        return redirect(then)
    return visitor.page("admin/maintenance_cancelled.html", cancelled=cancelled, then=then)


def _maintenance_question(preview: maintenance.Preview, reason: str, now: datetime) -> Question:
    """The second form holds the times as they were read."""
    losses = sum(entry.is_promised for entry in preview.affected)
    return Question(
        f'Close "{preview.machine}" for maintenance {preview.when}?',
        f"Plan it, and break {words.counted(losses, 'guarantee')}" if losses else "Plan it",
        preview.affected,
        {
            "form_id": "maintenance",
            "start": preview.start.isoformat() if preview.start > now else "now",
            "end": preview.end.isoformat(),
            "reason": reason,
            "force": "true" if losses else "",
        },
    )


def _machine_page(visitor: Visitor, name: str, question: Question | None = None) -> Response:
    use, troubles = visitor.call(overview.of_machine, name)
    return visitor.page(
        "admin/machine.html",
        machine=visitor.call(view.show, name),
        use=use,
        troubles=troubles,
        environments=visitor.call(environments.on_machine, use.name),
        reservations=visitor.call(reservations.on_machine, use.name),
        maintenance=visitor.call(maintenance.listing, machine=use.name),
        question=question,
    )


def _list_page(
    visitor: Visitor, paging: PageRequest, invited: enrolment.EnrolmentView | None = None
) -> Response:
    page, planned = visitor.call(view.listing, paging), visitor.call(maintenance.listing)
    return visitor.page("admin/machines.html", page=page, invited=invited, maintenance=planned)
