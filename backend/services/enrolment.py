"""How a machine joins the lab, and how its agent is known afterwards."""

import shlex
from datetime import datetime, timedelta

from pydantic import BaseModel
from sqlmodel import Session, select

from backend.identity import bearer
from backend.protocol.messages import Enrolled, EnrolmentRequest
from backend.protocol.names import Label
from backend.services import audit
from backend.services.acting import change
from backend.services.actors import Actor, Agent, Origin
from backend.services.errors import Conflict, NotSignedIn
from backend.services.lab import Lab
from backend.services.requests import Request
from backend.store.tables import Enrolment, Machine

_LIFETIME = timedelta(days=1)


class NewEnrolment(Request):
    machine: Label


class EnrolmentView(BaseModel):
    machine: str
    token: str
    expires_at: datetime
    command: str
    """For a shell on that machine. It enrols the agent, and runs it."""


def invite(lab: Lab, actor: Actor, request: NewEnrolment) -> EnrolmentView:
    """Replaces an unused token for that name. Once used, it replaces that machine's credential."""
    actor.must_be_admin("add machines")
    token, expires_at = bearer.new_secret("enrol"), lab.now() + _LIFETIME
    with change(lab, actor) as session:
        audit.record(lab, session, actor, "machine.invite", request.machine)
        session.merge(
            Enrolment(
                machine_name=request.machine, digest=bearer.digest(token), expires_at=expires_at
            )
        )
    joining = shlex.join(["--portal", lab.settings.portal.url, "--token", token])
    command = f"sudo labyard-agent enrol {joining} && sudo labyard-agent run"
    return EnrolmentView(
        machine=request.machine, token=token, expires_at=expires_at, command=command
    )


def enrol(lab: Lab, request: EnrolmentRequest, origin: Origin) -> Enrolled:
    credential = bearer.new_secret("machine")
    digest = bearer.digest(credential)
    with lab.database.write() as session:
        enrolment = session.exec(
            select(Enrolment).where(Enrolment.digest == bearer.digest(request.token))
        ).first()
        if enrolment is None or enrolment.expires_at <= lab.now():
            raise NotSignedIn(
                "The enrolment token is wrong, used or expired. Make a new one with: "
                "labyard admin add-machine NAME."
            )
        name = enrolment.machine_name
        machine = session.exec(select(Machine).where(Machine.name == name)).first()
        machine = machine or Machine(name=name, credential_digest=digest, created_at=lab.now())
        if request.machine_id not in (None, machine.id):
            raise Conflict(
                f"This token is for {name}, and the agent's state folder is that of another "
                "machine or lab. Use a token for its own name, or an empty state folder.",
                "other_machine",
            )
        machine.credential_digest, machine.retired_at = digest, None
        session.add(machine)
        session.delete(enrolment)
        audit.record_for(lab, session, "an agent", origin, "machine.enrol", name)
    return Enrolled(lab_id=lab.id, machine_id=machine.id, machine_name=name, credential=credential)


def holder(lab: Lab, credential: str) -> Agent:
    digest = bearer.digest(credential)
    with lab.database.read() as session:
        return Agent(machine_with(session, digest).id, digest)


def machine_with(session: Session, credential_digest: str) -> Machine:
    machine = session.exec(
        select(Machine).where(Machine.credential_digest == credential_digest)
    ).first()
    if machine is None:
        raise NotSignedIn("This lab does not know that machine's credential. Enrol it again.")
    return machine
