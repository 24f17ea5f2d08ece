"""An environment as people see it."""

import json
import shlex
from datetime import datetime
from urllib.parse import quote

from pydantic import BaseModel
from sqlmodel import col, select

from backend.connect.keys import public_line
from backend.protocol.startup import Startup
from backend.protocol.times import next_minute, show_time
from backend.services.catalog import specs
from backend.services.core import Actor, Lab
from backend.services.core.paging import WHOLE, Page, PageRequest
from backend.services.fleet import machine_states
from backend.services.fleet.allocations import Allocation, State, word_for
from backend.services.fleet.cluster_members import cluster_name_of
from backend.services.workloads.environments import records, search
from backend.services.workloads.environments.guest_status import InsideView, inside_of
from backend.services.workloads.environments.records import Record, Right
from backend.store.tables import Disk, Environment, Machine, Person


class GuaranteeView(BaseModel):
    guaranteed_until: datetime | None = None
    """Until this time, it cannot be stopped for someone else."""
    guarantee: str = ""
    """The guarantee in words, with the reason for its end."""
    borrowed: bool = False
    """True if it runs without a guarantee."""
    renews: bool = False
    """Whether the guarantee is renewed while the environment is busy."""
    idle: bool = False
    stops_at: datetime | None = None
    """Set once its owner has been warned that it will be stopped."""
    reservation: str | None = None
    """The name of the reservation that it runs in."""
    expected_start: datetime | None = None
    queue_place: int | None = None
    priority: int | None = None


def _guarantee_of(lab: Lab, actor: Actor, record: Record) -> GuaranteeView:
    if entry := record.entry:
        return GuaranteeView(
            expected_start=entry.starts_at, queue_place=entry.place, priority=entry.priority
        )
    if not (allocation := record.allocation):
        return GuaranteeView()
    lease, is_waiting = allocation.lease, allocation.start.is_held_back
    return GuaranteeView(
        guaranteed_until=lease.guaranteed_until,
        guarantee=""
        if is_waiting or allocation.is_stopping
        else _describe_guarantee(lab, actor, allocation, record),
        borrowed=lease.guaranteed_until <= lab.now(),
        renews=lease.renews,
        idle=machine_states.is_idle(lab, allocation.start.quiet_seconds),
        stops_at=lease.stop_at,
        reservation=record.reservation,
        expected_start=allocation.start.expected_at if is_waiting else None,
    )


def _describe_wait(lab: Lab, actor: Actor, record: Record) -> str:
    guarantee = _guarantee_of(lab, actor, record)
    at = guarantee.expected_start and show_time(next_minute(guarantee.expected_start), actor.zone)
    if not guarantee.queue_place:
        return f"It will start by {at}, once the environment using its resources has stopped."
    place = f"It is number {guarantee.queue_place} in the queue"
    if at:
        return f"{place}, and is expected to start by {at}."
    return f"{place}. No start time is known yet, given the online machines and your quota."


def _describe_guarantee(lab: Lab, actor: Actor, allocation: Allocation, record: Record) -> str:
    lease = allocation.lease
    until = show_time(lease.guaranteed_until, actor.zone)
    if lease.stop_at:
        at = show_time(lease.stop_at, actor.zone)
        return f"Its resources are needed, so it will be stopped on {at}. Its disk is kept."
    if lease.guaranteed_until <= lab.now():
        why = f", since {lease.note}" if lease.note else ""
        return f"It is borrowed{why}. If its resources are needed, it is stopped after a warning."
    if lease.note:
        return f"It is guaranteed until {until}. It cannot be longer, since {lease.note}."
    if record.reservation:
        return f'It is guaranteed until {until}, with the reservation "{record.reservation}".'
    renewal = ", and is renewed while it is busy" if lease.renews else ""
    return f"It is guaranteed until {until}{renewal}."


class SshAddress(BaseModel):
    user: str
    host: str
    port: int
    command: str
    host_key: str
    """The gateway's host key, as in a known_hosts file."""
    fingerprint: str
    vscode_url: str
    """Opens its project, or else its home, in VS Code, with Remote-SSH."""


class ShareView(BaseModel):
    person: str
    until: datetime


class StartupView(BaseModel):
    """Only the owner sees these."""

    variables: dict[str, str] = {}
    secrets: list[str] = []
    """The names of the secrets that it gets."""
    on_start: str = ""
    """The shell command that runs after each start."""
    needs_restart: bool = False
    """True if `variables`, `secrets` or `on_start` have changed since it started."""


def _startup_of(actor: Actor, record: Record) -> StartupView:
    # An environment's credential must not learn what the owner's other environments were given.
    is_elsewhere = actor.environment and actor.environment.name != record.name
    if record.owner.id != actor.id or is_elsewhere:
        return StartupView()
    spec = record.environment.spec
    wanted = dict(spec.variables), sorted(spec.secrets), spec.on_start
    given = (record.running and record.running.start.startup) or Startup()
    has_changed = wanted != (given.variables, sorted(given.secrets), given.on_start)
    return StartupView(
        variables=wanted[0],
        secrets=wanted[1],
        on_start=spec.on_start,
        needs_restart=bool(record.running) and has_changed,
    )


class EnvironmentView(InsideView, GuaranteeView, StartupView, specs.SpecView):
    name: str
    owner: str
    cluster: str | None = None
    """The name of the cluster that it is a member of."""
    project: str | None = None
    """The folder of its project, in which shells begin."""
    state: State
    detail: str
    """What it is doing, or why it ended."""
    machine: str | None
    """The machine's name. None until it has been placed on a machine."""
    placement: str
    """Why it is on that machine."""
    resizing: bool
    """True while a resize is in progress, in place or by a restart."""
    created_at: datetime
    shares: list[ShareView]
    rights: list[Right]
    """What the caller may do with it."""
    ssh: SshAddress | None
    """How to connect. None unless the caller may enter."""


def show(
    lab: Lab, actor: Actor, name: str, owner: str | None = None, in_order_to: Right | None = None
) -> EnvironmentView:
    with lab.database.read() as session:
        record = records.find(lab, session, actor, name, owner)
        return view_of(lab, actor, record.must_allow(in_order_to) if in_order_to else record)


def listing(
    lab: Lab,
    actor: Actor,
    owner: str | None = None,
    everyone: bool = False,
    request: PageRequest = WHOLE,
) -> Page[EnvironmentView]:
    """With `everyone`, list all that the actor may see."""
    with lab.database.read() as session:
        owner_part = records.listed(lab, actor, owner, everyone)
        page = search.by_name(lab, session, actor, request, *owner_part)
        return page.with_items(view_of(lab, actor, record) for record in page)


def on_machine(lab: Lab, actor: Actor, name: str) -> list[EnvironmentView]:
    # Without this, every environment would be joined to its machine first.
    disks = select(Disk.environment_id).join(Machine).where(Machine.name == name).correlate(None)
    return _views(lab, actor, col(Environment.id).in_(disks), Machine.name == name)


def shared_with_me(lab: Lab, actor: Actor) -> list[EnvironmentView]:
    return _views(lab, actor, records.shared_with(lab, actor))


def _views(lab: Lab, actor: Actor, *conditions: object) -> list[EnvironmentView]:
    with lab.database.read() as session:
        visible = records.visible(lab, session, actor, *conditions)
        return [view_of(lab, actor, record) for record in visible]


def view_of(lab: Lab, actor: Actor, record: Record) -> EnvironmentView:
    environment = record.environment
    return EnvironmentView(
        **dict(inside_of(record)),
        **dict(_guarantee_of(lab, actor, record)),
        **dict(_startup_of(actor, record)),
        **dict(specs.view_of(environment.spec)),
        name=environment.name,
        owner=record.owner.name,
        cluster=cluster_name_of(environment),
        project=environment.spec.project and environment.spec.project.folder,
        state=state_of(lab, record),
        detail=detail_of(lab, actor, record),
        machine=record.machine.name if record.machine else None,
        placement=_placement_of(record),
        resizing=bool(record.allocation and record.allocation.is_resizing),
        created_at=environment.created_at,
        shares=[ShareView(person=name, until=share.until) for name, share in record.shares.items()],
        rights=sorted(record.rights),
        ssh=ssh_address(lab, actor, environment, record.owner)
        if "enter" in record.rights
        else None,
    )


def state_of(lab: Lab, record: Record) -> State:
    last = record.last.start if record.last else None
    is_being_deleted = bool(record.environment.delete_asked_at)
    return word_for(last, is_being_deleted, bool(record.entry), _is_offline(lab, record))


def detail_of(lab: Lab, actor: Actor, record: Record) -> str:
    state = state_of(lab, record)
    if state == "waiting":
        return _describe_wait(lab, actor, record)
    if state in ("unknown", "deleting") and record.machine and _is_offline(lab, record):
        outcome = "It may still be running" if state == "unknown" else "The deletion waits for it"
        return f'Its machine, "{record.machine.name}", is not reporting. {outcome}.'
    if state == "deleting":
        return ""
    last = record.last.start if record.last else None
    detail = f"{last.stopped_for} {last.detail}".strip() if last else "It has not run yet."
    if record.booked_start and not record.allocation:
        when = show_time(record.booked_start, actor.zone)
        detail = f"{detail} Its reservation will start it on {when}.".strip()
    return detail


def queued(lab: Lab, actor: Actor, request: PageRequest) -> Page[EnvironmentView]:
    """List the waiting environments that the actor may see, in the order of the queue."""
    with lab.database.read() as session:
        page = search.queued(lab, session, actor, request)
        return page.with_items(view_of(lab, actor, record) for record in page)


def _placement_of(record: Record) -> str:
    if not (record.last and record.machine):
        return ""
    is_there = record.last.start.machine_id == record.machine.id
    return record.last.start.placement if is_there else f'Its disk is on "{record.machine.name}".'


def _is_offline(lab: Lab, record: Record) -> bool:
    return bool(record.machine and machine_states.state_of(lab, record.machine) == "offline")


def ssh_address(lab: Lab, actor: Actor, environment: Environment, owner: Person) -> SshAddress:
    user = "+".join([actor.name, *([] if owner.id == actor.id else [owner.name]), environment.name])
    host = lab.settings.ssh_host
    port = lab.settings.gateway.public_port or lab.settings.gateway.port
    command = shlex.join(["ssh", *([] if port == 22 else ["-p", str(port)]), f"{user}@{host}"])
    # VS Code's encoded form, because its plain USER@HOST cannot hold a plus sign.
    remote = json.dumps({"hostName": host, "user": user, "port": port}).encode().hex()
    project = environment.spec.project
    home = quote(project.folder if project else owner.home or f"/home/{owner.name}")
    return SshAddress(
        user=user,
        host=host,
        port=port,
        command=command,
        host_key=public_line(lab.keys.gateway),
        fingerprint=lab.keys.gateway.get_fingerprint("sha256"),
        vscode_url=f"vscode://vscode-remote/ssh-remote+{remote}{home}",
    )
