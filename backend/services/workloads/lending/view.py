"""Templates, their environments and those environments' logs, as admins see them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel
from sqlmodel import Session, col, select

from backend.allocator import filters, model
from backend.protocol.messages import Observed, Wanted
from backend.protocol.names import folded
from backend.protocol.quantities import quoted, show_size
from backend.services.catalog import specs
from backend.services.catalog.specs import SpecView
from backend.services.core import Actor, Lab, NotFound, paging
from backend.services.core.paging import WHOLE, Page, PageRequest
from backend.services.fleet import capacity, loans
from backend.services.workloads.runs import logs
from backend.store.tables import Backoff, Environment, Loan, Machine, Start, Task, Template

MOST_SHOWN = 500

_LOANS = (
    select(Loan, Start, Environment.name, Machine.name)
    .add_columns(col(Task.detail))
    .select_from(Loan)
    .join(Environment, col(Environment.id) == Loan.environment_id)
    .join(Start, col(Start.id) == Environment.start_id)
    .join(Machine, col(Machine.id) == Loan.machine_id)
    .outerjoin(Task, col(Task.id) == Loan.command_id)
)

_HIDDEN = "[secret]"
_SHORTEST_PART = 4


class Setback(BaseModel):
    machine: str
    failures: int
    """The number of consecutive failures."""
    detail: str
    retry_at: datetime


class TemplateView(SpecView):
    name: str
    command: list[str]
    variables: dict[str, str]
    secrets: list[str]
    """The names of the secret variables."""
    datasets: list[str]
    machines: list[str]
    most: int | None
    grace_seconds: int
    rest_seconds: int
    open: list[str]
    outside: bool
    in_words: str
    state: Literal["lending", "waiting", "failing", "paused"]
    detail: str
    environments: int
    """The number that have a lease now."""
    setbacks: list[Setback]


class LoanView(BaseModel):
    name: str
    machine: str
    state: Literal["starting", "running", "stopping", "recalled", "ended"]
    """`ended` means that its command ended by itself."""
    detail: str
    created_at: datetime
    ended_at: datetime | None


def listing(lab: Lab, actor: Actor, request: PageRequest = WHOLE) -> Page[TemplateView]:
    actor.must_be_admin("see what is lent")
    with lab.database.read() as session:
        page = paging.fetch(session, select(Template), request, [Template.name])
        return page.with_items(views_of(lab, session, page.items))


def show(lab: Lab, actor: Actor, name: str) -> TemplateView:
    actor.must_be_admin("see what is lent")
    with lab.database.read() as session:
        return views_of(lab, session, [named(session, name)])[0]


def environments(lab: Lab, actor: Actor, name: str, request: PageRequest) -> Page[LoanView]:
    """List a template's latest environments, the newest first. Some may have ended."""
    actor.must_be_admin("see what is lent")
    order: list[Any] = [col(Loan.created_at).desc(), col(Loan.environment_id).desc()]
    with lab.database.read() as session:
        latest = select(Loan.environment_id).where(Loan.template_id == named(session, name).id)
        latest = latest.order_by(*order).limit(MOST_SHOWN).correlate(None)
        query = _LOANS.where(col(Loan.environment_id).in_(latest))
        page = paging.fetch(session, query, request, order)
        return page.with_items(_loan_view(*row) for row in page)


def named(session: Session, name: str) -> Template:
    if template := session.exec(select(Template).where(Template.name == folded(name))).first():
        return template
    raise NotFound(f"The lab has no template named {quoted(name)}.")


def views_of(lab: Lab, session: Session, templates: Sequence[Template]) -> list[TemplateView]:
    counts = Counter(lent.loan.template_id for lent in loans.matching(session, *loans.UNDER_WAY))
    setbacks = defaultdict(list)
    paused = select(Backoff, Machine.name).join(Machine, col(Machine.id) == Backoff.machine_id)
    for pause, machine in session.exec(paused.where(Backoff.failures > 0).order_by(Machine.name)):
        facts = {"failures": pause.failures, "detail": pause.detail, "retry_at": pause.until}
        setbacks[pause.template_id].append(Setback(machine=machine, **facts))
    machines = capacity.machines(lab, session)
    return [
        _view(template, counts[template.id], setbacks[template.id], machines)
        for template in templates
    ]


def _view(
    template: Template, count: int, setbacks: list[Setback], machines: list[model.Machine]
) -> TemplateView:
    spec, terms = specs.view_of(template.spec), template.terms
    public = {k: v for k, v in template.order.variables.items() if k not in template.secrets}
    addresses = [str(opening) for opening in terms.walls.openings]
    outside = ["the outside network"] if terms.walls.outside else []
    reach = ", ".join([*addresses, *outside]) or "nothing"
    where = ", ".join(map(quoted, template.machines)) or "any machine"
    how_many = "Any number" if template.most is None else f"At most {template.most}"
    state, detail = _status(template, count, setbacks, machines)
    return TemplateView.model_validate(
        {
            **dict(spec),
            **template.model_dump(include={"name", "secrets", "machines", "most"}),
            **terms.model_dump(include={"grace_seconds", "rest_seconds"}),
            "state": state,
            "detail": detail,
            "command": template.order.arguments,
            "variables": public,
            "datasets": template.spec.datasets or (),
            "open": addresses,
            "outside": terms.walls.outside,
            "in_words": f"{how_many} with {', '.join([spec.size, *spec.needs])}, on {where}, from "
            f"{spec.image or 'the default image'}. They may reach {reach}.",
            "environments": count,
            "setbacks": setbacks,
        }
    )


def _status(
    template: Template, count: int, setbacks: list[Setback], machines: list[model.Machine]
) -> tuple[str, str]:
    if template.most == 0:
        return "paused", "Its limit is 0."
    if setbacks:
        where = ", ".join(quoted(setback.machine) for setback in setbacks)
        return "failing", f"It keeps failing on {where}. {setbacks[0].detail}"
    if count:
        return "lending", ""
    if any(_could_hold(machine, template) for machine in machines):
        return (
            "waiting",
            "No environment is running yet. One starts when a machine has enough idle resources.",
        )
    return "waiting", "No machine could hold one, even if it were empty."


def _could_hold(machine: model.Machine, template: Template) -> bool:
    request = model.Request(template.spec, template.created_at, template.created_at)
    return (not template.machines or machine.name in template.machines) and not (
        filters.of_hardware(template.spec, machine)
        or filters.of_resources(request, machine, machine.offered)
    )


def _loan_view(loan: Loan, start: Start, name: str, machine: str, ending: str | None) -> LoanView:
    state = "running" if start.observed is Observed.RUNNING else "starting"
    if start.ended_at:
        state = "recalled" if loan.was_recalled else "ended"
    elif start.wanted is Wanted.STOPPED or start.observed is Observed.STOPPING:
        state = "stopping"
    return LoanView.model_validate(
        {
            "name": name,
            "machine": machine,
            "state": state,
            "detail": start.stopped_for or ending or start.detail,
            "created_at": loan.created_at,
            "ended_at": start.ended_at,
        }
    )


class LentLogView(BaseModel):
    environment: str
    text: str


def read_log(lab: Lab, actor: Actor, name: str, environment: str | None = None) -> LentLogView:
    """By default, read the last failed environment if the template is failing, else the newest."""
    actor.must_be_admin("read the logs of what is lent")
    with lab.database.read() as session:
        template = named(session, name)
        has_name = [Environment.name == folded(environment)] if environment else []
        candidates: list[list[Any]] = [has_name]
        if not environment and views_of(lab, session, [template])[0].setbacks:
            candidates.insert(0, [col(Start.ended_at).is_not(None) & ~col(Loan.was_recalled)])
        for conditions in candidates:
            for lent in loans.matching(
                session, Loan.template_id == template.id, *conditions, limit=1
            ):
                task = session.get(Task, lent.loan.command_id)
                text = _text(session, task, _secrets(template)) if task else ""
                return LentLogView(environment=lent.environment.name, text=text)
    which = f"named {quoted(environment)}" if environment else "yet"
    raise NotFound(f'Template "{template.name}" has no environment {which}.')


def _secrets(template: Template) -> list[str]:
    """Return each line of each secret, since a program may print the lines separately."""
    values = [template.order.variables[name] for name in template.secrets]
    lines = {line.strip() for value in values for line in value.splitlines()}
    return sorted((line for line in lines if len(line) >= _SHORTEST_PART), key=len, reverse=True)


def _text(session: Session, task: Task, secrets: list[str]) -> str:
    text, part = "", ""
    for excerpt in logs.read_all(session, task):
        if excerpt.skipped_bytes:
            gap = f"\n[{show_size(excerpt.skipped_bytes)} are left out]\n"
            text, part = text + _redact(part, secrets) + gap, ""
        part += excerpt.text
    return text + _redact(part, secrets)


def _redact(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, _HIDDEN)
        # A secret may be cut by a gap, or be only partly written so far.
        lengths = range(min(len(secret), len(text)), _SHORTEST_PART - 1, -1)
        if cut := next((n for n in lengths if text.endswith(secret[:n])), 0):
            text = text[:-cut] + _HIDDEN
        if cut := next((n for n in lengths if text.startswith(secret[-n:])), 0):
            text = _HIDDEN + text[cut:]
    return text
