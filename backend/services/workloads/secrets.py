"""Sets, lists and removes a person's secrets. No use case returns a value."""

from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field
from sqlmodel import Session, col, func, select

from backend.protocol.masking import SHORTEST_SECRET
from backend.protocol.quantities import KIB, first_few, show_size
from backend.services.accounts.transactions import write_transaction
from backend.services.catalog import variables
from backend.services.core import Actor, Conflict, Lab, NotFound, Request, audit, paging, topics
from backend.services.core.paging import WHOLE, Page, PageRequest
from backend.store.tables import Environment, Run, Secret

MOST_SECRETS = 100

# sshd takes a variable only if it fits into one packet of 32K.
_LARGEST = 16 * KIB


def _check_value(value: str) -> str:
    """Line breaks at the end come from `echo` or an editor, and would break a token."""
    value = variables.check_text(value).replace("\r\n", "\n").rstrip("\n")
    if len(value.strip()) < SHORTEST_SECRET:
        raise ValueError(f"must have at least {SHORTEST_SECRET} characters")
    if len(value.encode()) > _LARGEST:
        raise ValueError(f"can have at most {show_size(_LARGEST)}")
    return value


class NewSecret(Request):
    name: variables.SecretName
    value: Annotated[str, Field(repr=False), AfterValidator(_check_value)]


class SecretView(BaseModel):
    name: str
    set_at: datetime
    used_by: list[str]
    """The caller's environments that get it. They see a change at their next start."""


def put(lab: Lab, actor: Actor, request: NewSecret) -> SecretView:
    """Replace any secret with this name."""
    sealed = lab.keys.seal.encrypt(request.value.encode()).decode()
    with write_transaction(lab, actor) as session:
        others = select(func.count()).where(
            Secret.person_id == actor.id, Secret.name != request.name
        )
        if session.exec(others).one() >= MOST_SECRETS:
            detail = f"You have {MOST_SECRETS} secrets. Remove one first."
            raise Conflict(detail, "too_many_secrets")
        row = Secret(person_id=actor.id, name=request.name, sealed=sealed, set_at=lab.now())
        session.merge(row)
        audit.record(lab, session, actor, "secret.set", f"{actor.name}/{row.name}")
        return _view(row, _environments(session, actor))


def listing(lab: Lab, actor: Actor, request: PageRequest = WHOLE) -> Page[SecretView]:
    with lab.database.read() as session:
        query = select(Secret).where(Secret.person_id == actor.id)
        page, users = (
            paging.fetch(session, query, request, [Secret.name]),
            _environments(session, actor),
        )
        return page.with_items(_view(row, users) for row in page)


def remove(lab: Lab, actor: Actor, name: str) -> SecretView:
    """Environments that are running keep the value until they stop."""
    with write_transaction(lab, actor) as session:
        # The message does not repeat the name, which may be a value that was typed in its place.
        if not (name.isidentifier() and (row := session.get(Secret, (actor.id, name)))):
            raise NotFound("You have no secret with that name. Names are case-sensitive.")
        runs = select(Run).where(Run.owner_id == actor.id, col(Run.ended_at).is_(None))
        if waiting := [str(run.id) for run in session.exec(runs) if name in run.spec.secrets]:
            raise Conflict(
                f'Secret "{name}" is used by runs that have not ended: {first_few(waiting, 5)}. '
                "Wait for them or cancel them. You can also set a new value.",
                "in_use",
            )
        view = _view(row, environments := _environments(session, actor))
        for environment in environments:
            if name in environment.spec.secrets:
                environment.spec = variables.merged(environment.spec, {}, unset=[name])
        session.delete(row)
        topics.announce(session, topics.environments(actor.id))
        audit.record(lab, session, actor, "secret.remove", f"{actor.name}/{name}")
        return view


def _environments(session: Session, actor: Actor) -> list[Environment]:
    query = select(Environment).where(Environment.owner_id == actor.id)
    return list(session.exec(query.where(col(Environment.deleted_at).is_(None))))


def _view(row: Secret, environments: list[Environment]) -> SecretView:
    names = (
        environment.name for environment in environments if row.name in environment.spec.secrets
    )
    return SecretView(name=row.name, set_at=row.set_at, used_by=sorted(names))
