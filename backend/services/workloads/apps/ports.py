"""Shares one port of an environment. Its visitors get neither a shell nor any file."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import urlencode

from pydantic import BaseModel
from sqlmodel import Session, col, delete, func, select

from backend.protocol.amounts import Duration
from backend.protocol.names import folded
from backend.protocol.quantities import show_duration
from backend.services.accounts import audiences
from backend.services.accounts.audiences import NewAudience
from backend.services.accounts.notifications import notify
from backend.services.accounts.person_records import owned_by
from backend.services.accounts.transactions import write_transaction
from backend.services.core import Actor, Conflict, Forbidden, Lab, NotFound, paging, topics
from backend.services.core.paging import WHOLE, Page, PageRequest
from backend.services.workloads.apps.app_tokens import AppPort
from backend.services.workloads.environments import records
from backend.services.workloads.environments.view import SshAddress, ssh_address
from backend.store.tables import Audience, Environment, Person, PortShare

USUAL_LENGTH = timedelta(days=7)

_MOST_PORTS = 20
_Row = tuple[PortShare, Environment, Person]


class NewPortShare(NewAudience, AppPort):
    duration: Duration | None = None
    """How long the port is shared, from now, for everyone who can use it.

    The default is 7 days, unless it is already shared for longer.
    """


class SharedPortView(BaseModel):
    environment: str
    owner: str
    port: int
    url: str
    """Opens the port in a browser, after the sign-in."""
    until: datetime
    shared_with: list[str]
    """People, @groups, and * for the whole lab. Visitors get an empty list."""
    ssh: SshAddress
    """Through this address, `ssh -N -L` reaches the port."""


def share(
    lab: Lab, actor: Actor, name: str, request: NewPortShare, owner: str | None = None
) -> SharedPortView:
    """Let others use the port, in addition to those who may already."""
    with lab.database.read() as session:
        records.find(lab, session, actor, name, owner).must_allow("share")
    added = audiences.named(lab, actor, words := audiences.words_in(request.people))
    with write_transaction(lab, actor) as session:
        record = records.find(lab, session, actor, name, owner).must_allow("share")
        environment, port, now = record.environment, request.port, lab.now()
        if environment.delete_asked_at:
            raise Conflict(f'Environment "{record.name}" is being deleted.', "being_deleted")
        its = col(PortShare.environment_id) == environment.id
        session.exec(delete(PortShare).where(its, col(PortShare.until) <= now))
        if not (row := session.get(PortShare, (environment.id, port))):
            if session.exec(select(func.count()).where(its)).one() >= _MOST_PORTS:
                detail = (
                    f"An environment can share at most {_MOST_PORTS} ports. Stop sharing one first."
                )
                raise Conflict(detail, "too_many_ports")
            row = PortShare(
                environment_id=environment.id, port=port, audience=Audience(), until=now
            )
            session.add(row)
        newcomers = audiences.newcomers(lab, session, row.audience, added)
        row.audience = audiences.joined(row.audience, added)
        row.until = (
            now + request.duration if request.duration else max(row.until, now + USUAL_LENGTH)
        )
        [view] = _views(lab, session, actor, [(row, environment, record.owner)])
        for person in newcomers:
            subject = f'User "{actor.name}" has shared an app with you'
            notify(lab, session, person, "port-shared", subject, f"{subject}. Open it: {view.url}")
        topics.announce(session, *map(topics.access, row.audience.people))
        detail = f"{port}, with {', '.join(words)}, for {show_duration(row.until - now)}."
        record.log_change(lab, session, actor, "port-share", detail)
        return view


def unshare(
    lab: Lab,
    actor: Actor,
    name: str,
    port: int,
    people: Sequence[str] = (),
    owner: str | None = None,
) -> None:
    """End the share with these people, or with all. Their open connections end too."""
    with write_transaction(lab, actor) as session:
        record = records.find(lab, session, actor, name, owner)
        if "stop" not in record.rights:
            raise Forbidden(
                f'Only "{record.owner.name}" may stop sharing a port of "{record.name}".'
            )
        row = session.get(PortShare, (record.environment.id, port))
        if not row or row.until <= lab.now():
            raise NotFound(f'Port {port} of "{record.name}" is not shared.')
        words = audiences.words_in(people)
        topics.announce(session, *map(topics.access, row.audience.people))
        if rest := audiences.without(lab, session, row.audience, words, f"Port {port}"):
            row.audience = rest
        else:
            session.delete(row)
        detail = f"{port}, with {', '.join(words) or 'anyone'}."
        record.log_change(lab, session, actor, "port-unshare", detail)


def listing(lab: Lab, actor: Actor, request: PageRequest = WHOLE) -> Page[SharedPortView]:
    """List the ports that the actor shares, and those that others share with them."""

    def is_listed(row: _Row) -> bool:
        return row[2].id == actor.id or audiences.includes(row[0].audience, actor)

    def key(view: SharedPortView) -> str:
        return f"{view.owner} {view.environment} {view.port:05}"

    with lab.database.read() as session:
        views = _views(lab, session, actor, [*filter(is_listed, _rows(lab, session))])
    return paging.of_computed(sorted(views, key=key), request, key)


def of_environment(
    lab: Lab, actor: Actor, name: str, owner: str | None = None
) -> list[SharedPortView]:
    with lab.database.read() as session:
        record = records.find(lab, session, actor, name, owner)
        its = Environment.id == record.environment.id
        rows = _rows(lab, session, its) if "stop" in record.rights else []
        return _views(lab, session, actor, rows, shows_all=True)


def shared_with_me(
    lab: Lab, actor: Actor, name: str, owner: str, port: int
) -> SharedPortView | None:
    is_it = owned_by(lab, actor, owner), Environment.name == folded(name), PortShare.port == port
    with lab.database.read() as session:
        rows = _rows(lab, session, *is_it, Person.id != actor.id)
        rows = [row for row in rows if audiences.includes(row[0].audience, actor)]
        return next(iter(_views(lab, session, actor, rows)), None)


def _rows(lab: Lab, session: Session, *conditions: Any) -> Sequence[_Row]:
    query = select(PortShare, Environment, Person).select_from(PortShare).join(Environment)
    query = query.join(Person).where(PortShare.until > lab.now(), *conditions)
    return session.exec(query.order_by(Person.name, Environment.name, col(PortShare.port))).all()


def _views(
    lab: Lab, session: Session, actor: Actor, rows: Sequence[_Row], shows_all: bool = False
) -> list[SharedPortView]:
    names = audiences.names_in(session, (row.audience for row, _, _ in rows))
    return [
        SharedPortView(
            environment=environment.name,
            owner=owner.name,
            port=row.port,
            url=f"{lab.settings.portal.url}/environments/{environment.name}/app?"
            + urlencode({"owner": owner.name, "port": row.port}),
            until=row.until,
            shared_with=audiences.as_words(row.audience, names)
            if shows_all or owner.id == actor.id
            else [],
            ssh=ssh_address(lab, actor, environment, owner),
        )
        for row, environment, owner in rows
    ]
