"""Admins set, limit and remove the templates of lent environments."""

from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, Field
from sqlmodel import Session, col, delete, select

from backend.protocol.amounts import Duration, Whole
from backend.protocol.firewall import LentFirewall, Opening
from backend.protocol.names import Label, folded
from backend.protocol.quantities import KIB, quoted, show_duration
from backend.protocol.spec import WHOLE_GPU, Spec
from backend.services.accounts.transactions import write_transaction
from backend.services.catalog import dataset_access, image_records, specs
from backend.services.catalog.specs import SpecFields
from backend.services.catalog.variables import Variables
from backend.services.core import Actor, Lab, Request, access_revision, audit, topics
from backend.services.core.errors import Conflict, Invalid, NotFound
from backend.services.fleet import attached_commands, loans, machine_records
from backend.services.fleet.machine_cache import all_datasets
from backend.services.scheduler import loan_recall
from backend.services.workloads.lending import view
from backend.services.workloads.lending.view import TemplateView
from backend.services.workloads.runs.request import Arguments, ShortName
from backend.store.tables import Backoff, Loan, Template, Terms

_LONGEST_GRACE = timedelta(seconds=30)
_SHORTEST_SECRET = 8

MOST_TEMPLATES = 20

# A job that got the signal along with its daemon would count as finished, and not be run again.
_COMMAND_OPTIONS = {"output_limit": None, "log_end_bytes": 64 * KIB, "stops_its_own": True}


def check_opening(typed: str) -> str:
    host = Opening.parse(typed).host
    if host == "localhost" or host.startswith("127."):
        raise ValueError(f"must name an address that machines reach, not {quoted(host)}")
    return typed.replace(" ", "").lower()


def _check_grace(grace: timedelta) -> timedelta:
    if grace > _LONGEST_GRACE:
        longest = show_duration(_LONGEST_GRACE)
        raise ValueError(f"may be at most {longest}, since people wait for it")
    return grace


def _check_variables(variables: dict[str, str]) -> dict[str, str]:
    if reserved := [name for name in variables if name.startswith("LABYARD_")]:
        raise ValueError(f"cannot hold {reserved[0]}: Labyard sets those that begin with LABYARD_")
    return variables


def _check_secrets(secrets: dict[str, str]) -> dict[str, str]:
    if short := [name for name, value in secrets.items() if len(value.strip()) < _SHORTEST_SECRET]:
        raise ValueError(f"must have {_SHORTEST_SECRET} characters or more, unlike {short[0]}")
    return secrets


Grace = Annotated[Duration, AfterValidator(_check_grace)]
Most = Annotated[Whole, Field(ge=0, le=100_000)]
_Address = Annotated[str, Field(max_length=280, examples=["a.example.org:443"])]
_Variables = Annotated[Variables, AfterValidator(_check_variables)]


class Lending(SpecFields):
    """The spec applies to each lent environment."""

    machines: list[Label] = Field(default_factory=list, max_length=1000)
    """Lend only the machines with these names."""
    most: Most | None = None
    """The maximum number of environments that run at the same time."""
    grace: Grace = timedelta(seconds=5)
    """The time between SIGTERM and SIGKILL."""
    rest: Duration = timedelta(minutes=1)
    """After a member has needed a machine's lent resources, lend nothing there for this long."""
    open: list[Annotated[_Address, AfterValidator(check_opening)]] = Field(
        default_factory=list, max_length=100
    )
    """The addresses that the environments may reach, each as HOST:PORT."""
    outside: bool = False
    """Whether the environments can also connect to the network outside the lab."""


class NewTemplate(Lending):
    name: ShortName
    command: Arguments
    """The program and its arguments. No shell reads them."""
    variables: _Variables = Field(default_factory=dict)
    secrets: Annotated[_Variables, AfterValidator(_check_secrets)] = Field(
        default_factory=dict, repr=False
    )
    """Environment variables whose values are never shown."""


class TemplateChange(Request):
    most: Most | None = None
    """The maximum number of environments. 0 pauses lending. Leave it out for no limit."""


def put(lab: Lab, actor: Actor, request: NewTemplate) -> TemplateView:
    """Replace any template with the same name, and recall that template's environments."""
    actor.must_be_admin("lend resources")
    if both := request.variables.keys() & request.secrets.keys():
        raise Invalid(f"secrets has {min(both)}, which is among the variables.", field="secrets")
    with write_transaction(lab, actor) as session:
        others = {other.name: other for other in session.exec(select(Template))}
        if old := others.pop(request.name, None):
            _delete(session, old, "Its template was replaced.")
        if len(others) >= MOST_TEMPLATES:
            raise Conflict(
                f"A lab can have at most {MOST_TEMPLATES} templates. Remove one.", "too_many"
            )
        variables = request.variables | request.secrets
        template = Template(
            name=request.name,
            spec=_spec_of(lab, session, actor, request),
            order=attached_commands.order_of(
                lab, *request.command, variables=variables, **_COMMAND_OPTIONS
            ),
            secrets=sorted(request.secrets),
            terms=_terms_of(request),
            machines=_machines_of(session, request),
            most=request.most,
            created_at=lab.now(),
        )
        session.add(template)
        access_revision.note_change(session)
        topics.announce(session, topics.CAPACITY)
        [shown] = view.views_of(lab, session, [template])
        audit.record(lab, session, actor, "lending.set", template.name, shown.in_words)
        return shown


def limit(lab: Lab, actor: Actor, name: str, request: TemplateChange) -> TemplateView:
    """Recall the newest environments above the limit, and end the template's backoffs."""
    actor.must_be_admin("lend resources")
    with write_transaction(lab, actor) as session:
        template = view.named(session, name)
        template.most = request.most
        access_revision.note_change(session)
        staying = loans.matching(session, *loans.STAYING, Loan.template_id == template.id)
        for lent in staying[request.most :] if request.most is not None else ():
            loan_recall.recall(session, lent, "Its template's limit was lowered.")
        session.exec(delete(Backoff).where(col(Backoff.template_id) == template.id))
        topics.announce(session, topics.CAPACITY)
        detail = "None." if request.most is None else f"At most {request.most}."
        audit.record(lab, session, actor, "lending.limit", template.name, detail)
        return view.views_of(lab, session, [template])[0]


def remove(lab: Lab, actor: Actor, name: str) -> None:
    actor.must_be_admin("end lending")
    with write_transaction(lab, actor) as session:
        audit.record(lab, session, actor, "lending.remove", folded(name))
        _delete(session, view.named(session, name), "Its template was removed.")


def _delete(session: Session, template: Template, why: str) -> None:
    for lent in loans.matching(session, *loans.STAYING, Loan.template_id == template.id):
        loan_recall.recall(session, lent, why)
    session.delete(template)
    access_revision.note_change(session)
    session.flush()


def _spec_of(lab: Lab, session: Session, actor: Actor, request: NewTemplate) -> Spec:
    spec = specs.spec_of(lab, session, request)
    if spec.kind != "container":
        raise Invalid("kind must be container: nothing is lent to VMs.", field="kind")
    if spec.card_millis != WHOLE_GPU:
        raise Invalid(
            "gpu_share must be left out: a program cannot be limited to a fraction of a GPU, so "
            "only whole GPUs are lent.",
            field="gpu_share",
        )
    account, datasets = loans.ensure_account(lab, session), all_datasets(session)
    readable = dataset_access.rights_of(lab, session, account, datasets)
    if closed := [name for name in spec.datasets or () if name not in readable]:
        raise Invalid(
            f"datasets names {quoted(closed[0])}, and lent environments get only those that all "
            f"members may read: {', '.join(readable) or 'none'}.",
            field="datasets",
        )
    image = spec.image
    origin = image_records.origin_of(lab, session, actor, image, spec.kind) if image else None
    return spec.model_copy(update={"origin": origin, "datasets": spec.datasets or ()})


def _terms_of(request: NewTemplate) -> Terms:
    openings = tuple(map(Opening.parse, dict.fromkeys(request.open)))
    return Terms(
        grace_seconds=int(request.grace.total_seconds()),
        rest_seconds=int(request.rest.total_seconds()),
        walls=LentFirewall(openings=openings, outside=request.outside),
    )


def _machines_of(session: Session, request: NewTemplate) -> list[str]:
    try:
        return sorted({machine_records.named(session, name).name for name in request.machines})
    except NotFound as error:
        raise Invalid(error.detail, field="machines") from None
