"""Enrols machines in the lab, and authenticates their agents."""

import shlex
from datetime import datetime, timedelta

from pydantic import BaseModel
from sqlalchemy import bindparam
from sqlmodel import Session, col, delete, select

from backend.identity import bearer
from backend.protocol.messages import Condition, Enrolled, EnrolmentRequest, Renewal
from backend.protocol.names import Label
from backend.services.accounts.transactions import write_transaction
from backend.services.core import Actor, Agent, Lab, Origin, Request, access_revision, audit, topics
from backend.services.core.errors import Conflict, NotSignedIn
from backend.services.fleet.machine_records import named
from backend.store.columns import new_id
from backend.store.tables import Enrolment, Machine

_LIFETIME = timedelta(days=1)

UNKNOWN_CREDENTIAL = "This lab does not know that machine's credential. Enrol it again."
_MACHINE_WITH = select(Machine).where(col(Machine.credential_digest) == bindparam("digest"))
_ID_WITH = _MACHINE_WITH.with_only_columns(col(Machine.id))


class NewEnrolment(Request):
    machine: Label


class EnrolmentView(BaseModel):
    machine: str
    token: str
    expires_at: datetime
    command: str
    """The command to run on that machine. It enrols the agent and starts it."""


def invite(lab: Lab, actor: Actor, request: NewEnrolment) -> EnrolmentView:
    """Create a token, in place of any unused one. Using it replaces the machine's credential."""
    actor.must_be_admin("add machines")
    name, token, expires_at = request.machine, bearer.new_secret("enrol"), lab.now() + _LIFETIME
    with write_transaction(lab, actor) as session:
        audit.record(lab, session, actor, "machine.invite", name)
        digest = bearer.digest(token)
        session.merge(Enrolment(machine_name=name, digest=digest, expires_at=expires_at))
    joining = shlex.join(["--portal", lab.settings.portal.url, "--token", token])
    command = f"sudo labyard-agent enrol {joining} && sudo labyard-agent run"
    return EnrolmentView(machine=name, token=token, expires_at=expires_at, command=command)


def enrol(lab: Lab, request: EnrolmentRequest, origin: Origin) -> Enrolled:
    credential = bearer.new_secret("machine")
    digest = bearer.digest(credential)
    with lab.database.write() as session:
        with_token = select(Enrolment).where(Enrolment.digest == bearer.digest(request.token))
        enrolment = session.exec(with_token).first()
        if enrolment is None or enrolment.expires_at <= lab.now():
            raise NotSignedIn(
                "The enrolment token is wrong, used or expired. Make a new one with: "
                "labyard admin add-machine NAME."
            )
        name = enrolment.machine_name
        machine = session.exec(select(Machine).where(Machine.name == name)).first()
        if not machine:
            machine = Machine(name=name, credential_digest=digest, created_at=lab.now())
            # It joined after the backup that this lab was restored from.
            if (own := request.machine_id) and request.lab_id == lab.id:
                machine.id = machine.id if session.get(Machine, own) else own
                machine.is_on_hold = True
        if request.machine_id not in (None, machine.id):
            raise Conflict(
                f'This token is for "{name}", and the agent\'s state folder is that of another '
                "machine or lab. Use a token for its own name, or an empty state folder.",
                "other_machine",
            )
        machine.retired_at = None
        session.add(machine)
        _replace(session, machine, digest)
        session.delete(enrolment)
        audit.record_for(lab, session, "an agent", origin, "machine.enrol", name)
    return Enrolled(lab_id=lab.id, machine_id=machine.id, machine_name=name, credential=credential)


def renew(lab: Lab, agent: Agent, renewal: Renewal, origin: Origin) -> None:
    with lab.database.write() as session:
        machine = machine_with(session, agent.credential_digest)
        digest = bearer.digest(renewal.credential)
        if digest != machine.credential_digest:
            _replace(session, machine, digest)
            audit.record_for(lab, session, "an agent", origin, "machine.renew", machine.name)


def revoke(lab: Lab, actor: Actor, name: str) -> None:
    """Block the machine's agent until it is enrolled again. Its environments keep running."""
    actor.must_be_admin("revoke machines' credentials")
    with write_transaction(lab, actor) as session:
        machine = named(session, name)
        _replace(session, machine, new_id())
        session.exec(delete(Enrolment).where(col(Enrolment.machine_name) == machine.name))
        # Nothing is placed there from now on, and not only after it is seen to be offline.
        machine.condition, machine.detail = Condition.BROKEN, "Its credential is revoked."
        audit.record(lab, session, actor, "machine.revoke", machine.name)
        topics.announce(session, topics.CAPACITY)


def is_revoked(machine: Machine) -> bool:
    """`revoke` leaves a random id in place of the digest."""
    return len(machine.credential_digest) != len(bearer.digest(""))


def _replace(session: Session, machine: Machine, digest: str) -> None:
    machine.credential_digest = digest
    access_revision.note_change(session)
    topics.announce(
        session, topics.machine(machine.id)
    )  # Ends a long poll with the old credential.


def holder(lab: Lab, credential: str) -> Agent:
    digest = bearer.digest(credential)
    with lab.database.read() as session:
        if machine_id := session.scalar(_ID_WITH, {"digest": digest}):
            return Agent(machine_id, digest)
    raise NotSignedIn(UNKNOWN_CREDENTIAL)


def machine_with(session: Session, credential_digest: str) -> Machine:
    if machine := session.exec(_MACHINE_WITH, params={"digest": credential_digest}).first():
        return machine
    raise NotSignedIn(UNKNOWN_CREDENTIAL)
