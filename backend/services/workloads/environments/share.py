"""Shares an environment with a guest, and ends the guest's programs when the share ends."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from urllib.parse import urlencode

import asyncssh
from pydantic import Field
from sqlalchemy import bindparam
from sqlmodel import Session, col, delete, select

from backend.connect import guests
from backend.connect.environment import SshTarget, Unreachable, connect
from backend.protocol import messages
from backend.protocol.amounts import Duration
from backend.protocol.quantities import quoted, show_duration
from backend.services.accounts import account_status, directory, environment_credential
from backend.services.accounts.notifications import notify, when
from backend.services.accounts.person_records import name_from
from backend.services.accounts.transactions import write_transaction
from backend.services.catalog import dataset_access
from backend.services.core import Actor, Lab, Request, topics
from backend.services.core.errors import Conflict, Forbidden, Invalid, NotFound
from backend.services.core.health import OUTAGES, database_down
from backend.services.fleet import allocations
from backend.services.fleet.cluster_members import cluster_name_of
from backend.services.workloads.environments import records
from backend.services.workloads.environments.view import EnvironmentView, view_of
from backend.store.columns import new_id
from backend.store.tables import Environment, GuestLogin, Person, Share, Start

USUAL_LENGTH = timedelta(hours=8)

# Other members of a cluster may still need to know of a login after its own member has stopped.
_KEPT_FOR = timedelta(days=1)
_GUEST_LOGINS = (
    select(GuestLogin, Person.name, Environment.cluster_id)
    .join(Person, col(Person.id) == GuestLogin.person_id)
    .join(Start, col(Start.id) == GuestLogin.start_id)
    .join(Environment, col(Environment.id) == Start.environment_id)
    .where(
        col(GuestLogin.start_id).in_(bindparam("starts"))
        | (
            col(Environment.cluster_id).in_(bindparam("clusters"))
            & col(GuestLogin.ended_at).is_not(None)
        )
    )
    .order_by(GuestLogin.id)
)


class NewShare(Request):
    person: str = Field(max_length=256)
    duration: Duration | None = None
    """How long the access lasts. The default is 8h, unless they already have it for longer."""
    understood: bool = False
    """If this is false, nothing is shared and the response is a warning."""


def warning(guest: str, name: str, cluster: str | None, secrets: Collection[str]) -> str:
    others = (
        f' From there they can enter every member of the cluster "{cluster}".' if cluster else ""
    )
    if secrets:
        others += f" They can read, and keep, these secrets of yours: {', '.join(sorted(secrets))}."
    return (
        f'In "{name}", "{guest}" will act as you: they can read, change and delete all that you '
        "can there, your home included, and use any key or password that is kept in it. When the "
        f"share ends, their programs are ended, but their changes to files stay.{others}"
    )


def warning_for(lab: Lab, actor: Actor, name: str, owner: str | None = None) -> str:
    with lab.database.read() as session:
        record = records.find(lab, session, actor, name, owner).must_allow("share")
        cluster = cluster_name_of(record.environment)
        return warning("your colleague", record.name, cluster, record.secrets)


def share(
    lab: Lab, actor: Actor, name: str, request: NewShare, owner: str | None = None
) -> EnvironmentView:
    """Sharing again with the same person sets a new end. Only `duration` can make it earlier."""
    with lab.database.read() as session:
        records.find(lab, session, actor, name, owner).must_allow("share")
    guest_id = directory.in_person_field(lab, actor, request.person)
    if guest_id == actor.id:
        raise Invalid("You cannot share an environment with yourself.", field="person")
    with write_transaction(lab, actor) as session:
        record = records.find(lab, session, actor, name, owner).must_allow("share")
        environment, guest = record.environment, session.get_one(Person, guest_id)
        if not account_status.is_active(lab, guest):
            raise Invalid(f'User "{guest.name}" may not use this lab.', field="person")
        if missing := dataset_access.missing_right(lab, session, guest, environment):
            raise Conflict(
                f'User "{guest.name}" may not {missing}, but could do so in "{environment.name}". '
                "Ask an admin to give them that right, or share an environment without that "
                "dataset.",
                "lacks_dataset",
            )
        if not request.understood:
            text = warning(guest.name, record.name, cluster_name_of(environment), record.secrets)
            raise Conflict(text, "needs_consent")
        now = lab.now()
        until = now + (request.duration or USUAL_LENGTH)
        if (present := record.shares.get(guest.name)) and not request.duration:
            until = max(until, present.until)
        if not present or present.until != until:
            _notify_guest(lab, session, record, guest, until)
        earlier = delete(Share).where(col(Share.environment_id) == environment.id)
        session.exec(earlier.where(col(Share.person_id) == guest.id))
        session.add(Share(environment_id=environment.id, person_id=guest.id, until=until))
        environment_credential.note_share(lab, session, environment)
        detail = f'With "{guest.name}", for {show_duration(until - now)}.'
        topics.announce(session, topics.access(guest.id))
        record.log_change(lab, session, actor, "share", detail)
        return view_of(lab, actor, records.find(lab, session, actor, name, owner))


def _notify_guest(
    lab: Lab, session: Session, record: records.Record, guest: Person, until: datetime
) -> None:
    owner = record.owner.name
    link = f"{lab.settings.portal.url}/environments/{record.name}?{urlencode({'owner': owner})}"
    text = (
        f'User "{owner}" has shared the environment "{record.name}" with you until '
        f'{when(lab, guest, until)}. In it, you work in the account of "{owner}". Open it: {link}'
    )
    notify(
        lab, session, guest, "shared", f'User "{owner}" has shared an environment with you', text
    )


def unshare(lab: Lab, actor: Actor, name: str, person: str, owner: str | None = None) -> None:
    """End a share and the guest's programs. The guest, or anyone who may stop it, may do this."""
    guest = name_from(lab, person)
    with write_transaction(lab, actor) as session:
        record = records.find(lab, session, actor, name, owner)
        if guest != actor.name and "stop" not in record.rights:
            raise Forbidden(f'Only "{record.owner.name}" may end another guest\'s share.')
        if guest not in record.shares:
            raise NotFound(
                f'Environment "{record.environment.name}" is not shared with {quoted(person)}.'
            )
        session.delete(ended := record.shares[guest])
        topics.announce(session, topics.access(ended.person_id))
        record.log_change(lab, session, actor, "unshare", f'With "{guest}".')


async def connect_through(lab: Lab, target: SshTarget) -> asyncssh.SSHClientConnection:
    """Connect to an environment. A guest's connection is recorded before they can use it."""
    connection = await connect(target, lab.keys.authority)
    if target.guest_id:
        try:
            boot, number = await guests.mark(connection, login_id := new_id(), target.guest_id)
            await asyncio.to_thread(_record_login, lab, target, login_id, boot, number)
        except BaseException as error:
            connection.abort()
            if isinstance(error, OUTAGES):
                raise database_down() from None
            raise
    return connection


def end_logins_without_a_share(lab: Lab, session: Session) -> None:
    """This is a step of the control loop, so it covers every way in which a share can end."""
    now = lab.now()
    share = select(Share.id).where(
        Share.environment_id == Start.environment_id,
        Share.person_id == GuestLogin.person_id,
        Share.until > now,
    )
    rows = session.exec(
        select(GuestLogin, Start.machine_id, Environment.cluster_id)
        .join(Start, col(Start.id) == GuestLogin.start_id)
        .join(Environment, col(Environment.id) == Start.environment_id)
        .where(col(GuestLogin.ended_at).is_(None), ~share.exists())
    ).all()
    for login, machine_id, cluster_id in rows:
        login.ended_at = now
        topics.announce(session, topics.ALL_MACHINES if cluster_id else topics.machine(machine_id))
    start = select(Start.id).where(Start.id == GuestLogin.start_id)
    has_stopped = start.where(col(Start.ended_at).is_not(None)).exists()
    session.exec(delete(GuestLogin).where(col(GuestLogin.ended_at) < now - _KEPT_FOR, has_stopped))


def desired_guest_logins(
    session: Session, starts: Sequence[tuple[Start, Environment]]
) -> defaultdict[str, list[messages.GuestLogin]]:
    """Return the guests' logins that each start must know of, by the start's id."""
    clusters = {environment.cluster_id for _, environment in starts} - {None}
    given = {"starts": [start.id for start, _ in starts], "clusters": list(clusters)}
    rows = session.exec(_GUEST_LOGINS, params=given)
    logins: defaultdict[str, list[messages.GuestLogin]] = defaultdict(list)
    for login, guest, cluster_id in rows:
        message = messages.GuestLogin(id=login.id, guest=guest, has_ended=bool(login.ended_at))
        for start, environment in starts:
            if start.id == login.start_id:
                own = {"boot": login.boot, "session": login.audit_session}
                logins[start.id].append(message.model_copy(update=own))
            elif message.has_ended and cluster_id and cluster_id == environment.cluster_id:
                logins[start.id].append(message.model_copy(update={"is_on_other_member": True}))
    return logins


def _record_login(
    lab: Lab, target: SshTarget, login_id: str, boot: str, audit_session: int | None
) -> None:
    assert target.guest_id
    with lab.database.write() as session:
        if not (present := allocations.present(session, Environment.id == target.environment_id)):
            raise Unreachable(f'Environment "{target.name}" has just stopped.')
        start = present[0].start
        login = GuestLogin(id=login_id, start_id=start.id, person_id=target.guest_id, boot=boot)
        login.audit_session = audit_session
        session.add(login)
        topics.announce(session, topics.machine(start.machine_id))
