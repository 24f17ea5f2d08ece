"""An environment as people see it."""

import socket
from datetime import datetime
from typing import Literal
from urllib.parse import urlsplit

from pydantic import BaseModel

from backend.connect.keys import public_line
from backend.protocol.messages import Observed, Wanted
from backend.protocol.names import folded
from backend.protocol.spec import Kind
from backend.services import capacity
from backend.services.actors import Actor
from backend.services.environments import records
from backend.services.environments.records import Record
from backend.services.lab import Lab
from backend.store.tables import Person, Start

State = Literal["starting", "running", "stopping", "stopped", "failed", "deleting", "unknown"]


class SshAddress(BaseModel):
    user: str
    host: str
    port: int
    command: str
    host_key: str
    """The gateway's, as in a known_hosts file."""
    fingerprint: str


class EnvironmentView(BaseModel):
    name: str
    owner: str
    state: State
    detail: str
    """What it is doing, or why it ended."""
    machine: str
    placement: str
    """Why it is on that machine."""
    kind: Kind
    image: str | None
    cpus: float
    memory_bytes: int
    disk_bytes: int
    guaranteed_until: datetime | None
    created_at: datetime
    ssh: SshAddress | None
    """Only for those who may enter."""


def show(lab: Lab, actor: Actor, name: str, owner: str | None = None) -> EnvironmentView:
    with lab.database.read() as session:
        return view_of(lab, actor, records.find(session, actor, name, owner))


def listing(
    lab: Lab, actor: Actor, owner: str | None = None, everyone: bool = False
) -> list[EnvironmentView]:
    conditions = [] if everyone and not owner else [Person.name == folded(owner or actor.name)]
    with lab.database.read() as session:
        return [
            view_of(lab, actor, found) for found in records.visible(session, actor, *conditions)
        ]


def view_of(lab: Lab, actor: Actor, record: Record) -> EnvironmentView:
    environment, start, spec = record.environment, record.start, record.environment.spec
    state, detail = state_of(lab, record), start.detail
    if state in ("unknown", "deleting") and capacity.state_of(lab, record.machine) == "offline":
        outcome = "It may still be running" if state == "unknown" else "It goes when that is back"
        detail = f"Its machine, {record.machine.name}, is not reporting. {outcome}."
    elif state == "deleting":
        detail = ""
    is_mine = record.owner.id == actor.id
    return EnvironmentView(
        name=environment.name,
        owner=record.owner.name,
        state=state,
        detail=detail,
        machine=record.machine.name,
        placement=start.placement,
        kind=spec.kind,
        image=spec.image,
        cpus=spec.cpu_millis / 1000,
        memory_bytes=spec.memory_bytes,
        disk_bytes=spec.disk_bytes,
        guaranteed_until=None if start.ended_at else record.lease.guaranteed_until,
        created_at=environment.created_at,
        ssh=_ssh_address(lab, f"{actor.name}+{environment.name}") if is_mine else None,
    )


def state_of(lab: Lab, record: Record) -> State:
    """What is wanted and what was observed, in one word."""
    start = record.start
    if record.environment.delete_asked_at:
        return "deleting"
    if start.ended_at:
        return "failed" if start.observed is Observed.FAILED else "stopped"
    if capacity.state_of(lab, record.machine) == "offline":
        return "unknown"
    if is_stopping(start):
        return "stopping"
    if start.observed is Observed.RUNNING:
        return "running"
    return "unknown" if start.ran_at else "starting"


def is_stopping(start: Start) -> bool:
    return start.wanted is Wanted.STOPPED or start.observed is Observed.STOPPING


def _ssh_address(lab: Lab, user: str) -> SshAddress:
    gateway = lab.settings.gateway
    host = gateway.public_host or urlsplit(lab.settings.portal.public_url or "").hostname
    if not host:
        host = socket.gethostname() if gateway.listen in ("0.0.0.0", "::") else gateway.listen
    port = gateway.public_port or gateway.port
    command = f"ssh {user}@{host}" if port == 22 else f"ssh -p {port} {user}@{host}"
    return SshAddress(
        user=user,
        host=host,
        port=port,
        command=command,
        host_key=public_line(lab.keys.gateway),
        fingerprint=lab.keys.gateway.get_fingerprint("sha256"),
    )
