"""An environment as people see it."""

import shlex
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from backend.connect.keys import public_line
from backend.protocol.messages import Observed, Wanted
from backend.protocol.spec import Kind
from backend.services import capacity
from backend.services.actors import Actor
from backend.services.environments import records
from backend.services.environments.inside import InsideView, inside_of
from backend.services.environments.records import Record, Right
from backend.services.lab import Lab
from backend.store.tables import Start

State = Literal["starting", "running", "stopping", "stopped", "failed", "deleting", "unknown"]


class SshAddress(BaseModel):
    user: str
    host: str
    port: int
    command: str
    host_key: str
    """The gateway's, as in a known_hosts file."""
    fingerprint: str


class ShareView(BaseModel):
    person: str
    until: datetime


class EnvironmentView(InsideView):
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
    gpus: int
    guaranteed_until: datetime | None
    borrowed: bool
    """It runs without a guarantee."""
    created_at: datetime
    shares: list[ShareView]
    rights: list[Right]
    """What the caller may do with it."""
    ssh: SshAddress | None
    """Only for those who may enter."""


def show(
    lab: Lab, actor: Actor, name: str, owner: str | None = None, in_order_to: Right | None = None
) -> EnvironmentView:
    with lab.database.read() as session:
        record = records.find(lab, session, actor, name, owner)
        return view_of(lab, actor, record.must_allow(in_order_to) if in_order_to else record)


def listing(
    lab: Lab, actor: Actor, owner: str | None = None, everyone: bool = False
) -> list[EnvironmentView]:
    """With `everyone`, all that the actor may see."""
    conditions = [] if everyone and not owner else [records.owned_by(lab, actor, owner)]
    return _views(lab, actor, *conditions)


def shared_with_me(lab: Lab, actor: Actor) -> list[EnvironmentView]:
    return _views(lab, actor, records.shared_with(lab, actor))


def _views(lab: Lab, actor: Actor, *conditions: object) -> list[EnvironmentView]:
    with lab.database.read() as session:
        found = records.visible(lab, session, actor, *conditions)
        return [view_of(lab, actor, record) for record in found]


def view_of(lab: Lab, actor: Actor, record: Record) -> EnvironmentView:
    environment, start, spec = record.environment, record.start, record.environment.spec
    state, detail = state_of(lab, record), start.detail
    if state in ("unknown", "deleting") and capacity.state_of(lab, record.machine) == "offline":
        outcome = "It may still be running" if state == "unknown" else "It goes when that is back"
        detail = f"Its machine, {record.machine.name}, is not reporting. {outcome}."
    elif state == "deleting":
        detail = ""
    whose = [] if record.owner.id == actor.id else [record.owner.name]
    user = "+".join([actor.name, *whose, environment.name])
    return EnvironmentView(
        **dict(inside_of(record)),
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
        gpus=spec.gpus,
        guaranteed_until=None if start.ended_at else record.lease.guaranteed_until,
        borrowed=not start.ended_at and record.lease.guaranteed_until <= lab.now(),
        created_at=environment.created_at,
        shares=[ShareView(person=name, until=one.until) for name, one in record.shares.items()],
        rights=sorted(record.rights),
        ssh=_ssh_address(lab, user) if "enter" in record.rights else None,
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
    host = lab.settings.ssh_host
    port = lab.settings.gateway.public_port or lab.settings.gateway.port
    command = shlex.join(["ssh", *([] if port == 22 else ["-p", str(port)]), f"{user}@{host}"])
    return SshAddress(
        user=user,
        host=host,
        port=port,
        command=command,
        host_key=public_line(lab.keys.gateway),
        fingerprint=lab.keys.gateway.get_fingerprint("sha256"),
    )
