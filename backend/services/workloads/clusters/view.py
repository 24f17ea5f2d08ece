"""A cluster as people see it."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from ipaddress import IPv4Address
from typing import Any, Literal

from pydantic import BaseModel, Field
from sqlmodel import Session

from backend.protocol.clusters import address_of
from backend.protocol.times import show_span
from backend.services.catalog import specs
from backend.services.core import Actor, Lab
from backend.services.core.paging import WHOLE, Page, PageRequest
from backend.services.fleet import allocations
from backend.services.fleet.cluster_members import number_of
from backend.services.scheduler.reservations import booking
from backend.services.workloads.clusters import records
from backend.services.workloads.clusters.desired_state import lowest_cpu_level
from backend.services.workloads.clusters.records import ClusterRecord
from backend.services.workloads.clusters.request import Layout
from backend.services.workloads.environments import view as environments
from backend.services.workloads.environments.records import Right, listed
from backend.services.workloads.runs.records import run_ids
from backend.store.tables import Cluster, Lease

State = Literal[allocations.State, "booked", "partial"]


class MemberView(environments.EnvironmentView):
    address: IPv4Address
    """The member's address on the cluster's network. It never changes."""
    run: str | None
    """The id of the run that it was made for."""


class ClusterView(BaseModel):
    name: str
    owner: str
    state: State
    """`running` means that all members do, and `partial` that only some do."""
    detail: str
    size: int
    """The number of members, without those that are being deleted."""
    layout: Layout
    same_cpu_level: bool
    cpu_level: str | None
    """The highest x86-64 level that all its machines support."""
    spec: specs.SpecView
    """The default spec of new members."""
    members: list[MemberView]
    added: list[str] = Field(default_factory=list)
    """The names of the new members, in the response to a request to grow."""
    guaranteed_until: datetime | None
    """The earliest end of its members' guarantees."""
    borrowed: bool
    """Some member runs without a guarantee."""
    expected_start: datetime | None
    queue_place: int | None
    booked_start: datetime | None
    booked_end: datetime | None
    keep_alive_seconds: int | None
    """If set, the cluster is stopped after this long without a keep-alive."""
    portal_url: str
    """Where browsers find the portal."""
    created_at: datetime
    rights: list[Right]


def show(lab: Lab, actor: Actor, name: str, owner: str | None = None) -> ClusterView:
    with lab.database.read() as session:
        return view_of(lab, session, actor, records.find(lab, session, actor, name, owner))


def listing(
    lab: Lab,
    actor: Actor,
    owner: str | None = None,
    everyone: bool = False,
    request: PageRequest = WHOLE,
) -> Page[ClusterView]:
    """With `everyone`, list all that the actor may see."""
    conditions = listed(lab, actor, owner, everyone)
    with lab.database.read() as session:
        page = records.visible(lab, session, actor, *conditions, request=request)
        return page.with_items(_views(lab, session, actor, page.items))


def after_change(
    lab: Lab, session: Session, actor: Actor, cluster: Cluster, action: str, detail: str = ""
) -> ClusterView:
    """Announce and audit a change, and return the cluster as it is now."""
    [record] = records.visible(lab, session, actor, Cluster.id == cluster.id).items
    record.log_change(lab, session, actor, action, detail)
    return view_of(lab, session, actor, record)


def view_of(lab: Lab, session: Session, actor: Actor, record: ClusterRecord) -> ClusterView:
    return _views(lab, session, actor, [record])[0]


def _views(
    lab: Lab, session: Session, actor: Actor, clusters: Sequence[ClusterRecord]
) -> list[ClusterView]:
    remaining = [member.environment for record in clusters for member in record.remaining]
    bookings = booking.of_cluster(session, remaining)
    leases = {part.reservation.environment_id: part.leases[0] for part in bookings}
    ids = [member.environment.id for record in clusters for member in record.members]
    runs = run_ids(session, ids)
    return [_view(lab, actor, record, leases, runs) for record in clusters]


def _view(
    lab: Lab, actor: Actor, record: ClusterRecord, leases: dict[Any, Lease], runs: dict[str, int]
) -> ClusterView:
    ids = [member.environment.id for member in record.remaining]
    booked = [leases[key] for key in ids if key in leases]
    members = [
        MemberView(
            **dict(environments.view_of(lab, actor, member)),
            address=address_of(number_of(member.environment)),
            run=str(run_id) if (run_id := runs.get(member.environment.id)) else None,
        )
        for member in record.members
    ]
    cluster = record.cluster
    remaining = [member for member in members if member.state != "deleting"]
    state, detail = _state(remaining)
    start = max((lease.starts_at for lease in booked), default=None)
    end = min((lease.guaranteed_until for lease in booked), default=None)
    has_started = all(lease.has_started_environment for lease in booked)
    if start and end and state == "stopped" and not has_started:
        state, detail = "booked", f"It is booked for {show_span(start, end, actor.zone)}."
        for note in dict.fromkeys(lease.note for lease in booked if lease.note):
            detail += f" The reservation is at risk: {note}."
    detail = f"{detail} {_describe_unreachable(record)}".strip()
    level = lowest_cpu_level(member.machine for member in record.remaining if member.machine)
    ends = filter(None, (member.guaranteed_until for member in remaining))
    starts = filter(None, (member.expected_start for member in remaining))
    return ClusterView(
        name=cluster.name,
        owner=record.owner.name,
        state=state,
        detail=detail,
        size=len(remaining),
        layout="spread" if cluster.is_spread else "packed",
        same_cpu_level=cluster.same_cpu_level,
        cpu_level=f"x86-64-v{level}" if level else None,
        spec=specs.view_of(cluster.spec),
        members=members,
        guaranteed_until=min(ends, default=None),
        borrowed=any(member.borrowed for member in remaining),
        expected_start=max(starts, default=None),
        queue_place=min(filter(None, (member.queue_place for member in remaining)), default=None),
        booked_start=start,
        booked_end=end,
        keep_alive_seconds=cluster.keep_alive_seconds if cluster.kept_alive_at else None,
        portal_url=lab.settings.portal.url,
        created_at=cluster.created_at,
        rights=sorted(record.rights),
    )


def _describe_unreachable(record: ClusterRecord) -> str:
    started = [member for member in record.remaining if member.allocation]
    machines = {member.machine.name: member.machine for member in started if member.machine}
    for name, machine in machines.items():
        if len(machines) > 1 and not (machine.surroundings and machine.surroundings.underlay):
            return f'Its members on "{name}" are cut off: that machine reports no IPv4 address.'
    return ""


def _state(members: Sequence[MemberView]) -> tuple[State, str]:
    states = Counter(member.state for member in members)
    if not states:
        return "deleting", ""
    if "starting" in states:
        first = next(member for member in members if member.state == "starting")
        return "starting", f"{states['running']} of {len(members)} run. {first.detail}".strip()
    if states.keys() == {"running"}:
        return "running", ""
    if "running" in states:
        first = next(member for member in members if member.state != "running")
        detail = (
            f'{states["running"]} of {len(members)} run. Environment "{first.name}" is '
            f"{first.state}."
        )
        return "partial", f"{detail} {first.detail}".strip()
    order = ("unknown", "stopping", "waiting", "failed", "stopped")
    # Waiting members start together, so the one that gets its resources last gives the time.
    latest_first = sorted(members, key=lambda m: m.expected_start or m.created_at, reverse=True)
    first = min(latest_first, key=lambda member: order.index(member.state))
    return first.state, first.detail if len(
        states
    ) == 1 else f'Member "{first.name}": {first.detail}'
