"""Explains why a request does not fit, and offers a later start, a smaller size or less time."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field

from backend.allocator import alternatives, explanations, gangs, offer
from backend.allocator.fleet import Fleet
from backend.allocator.gangs import Gang
from backend.allocator.holds import Preemption
from backend.allocator.model import Request
from backend.allocator.quota import Quota
from backend.protocol.amounts import LEAST_DISK
from backend.protocol.quantities import show_duration, show_resources, show_size
from backend.protocol.spec import Spec
from backend.protocol.times import next_minute, show_time
from backend.services.catalog.quota_rules import Excess
from backend.services.core import Conflict, Invalid, Problem
from backend.services.scheduler import reservation_use, unmet_demand
from backend.services.scheduler.placement_requests import PlacementRequest
from backend.services.scheduler.planning import State, plan

# A start that depends on a grace period moves with the clock, and must hold until it is booked.
_TIME_TO_ANSWER = timedelta(minutes=2)
_SHORTEST_OFFERED = timedelta(minutes=5)


class Smaller(BaseModel):
    """A smaller size, in the fields of a request."""

    cpus: float
    memory: str
    disk: str
    gpus: int


class AsACluster(Smaller):
    """A cluster that would fit the request. The amounts are for each member."""

    size: int


class Advice(BaseModel):
    detail: str
    """The answer as a sentence for people."""
    never: bool = False
    """It would not fit even if every machine were up and empty."""
    machines: dict[str, str] = Field(default_factory=dict)
    """Why it does not fit, for each machine."""
    earliest_start: datetime | None = None
    """The earliest time at which the request would fit."""
    smaller: Smaller | None = None
    """The nearest size that fits at the time asked."""
    shorter: str | None = None
    """A duration for which all of it fits at the time asked."""
    cluster: AsACluster | None = None
    """For a request too large for any machine: the smallest cluster that has as much in total."""
    field: str | None = None

    def as_problem(self, step: str = "", code: str = "no_room", **more: Any) -> Problem:
        facts = self.model_dump(mode="json", exclude={"detail", "never"})
        if self.never:
            return Invalid(self.detail, "never_fits", **facts)
        return Conflict(f"{self.detail} {step}".strip(), code, **facts, **more)


class GangAdvice(Advice):
    most_members: int | None = None
    """How many members would fit: at the time asked, or if it never fits, in the empty lab."""


class SeatAdvice(Advice):
    most_seats: int
    """How many seats would fit in every week."""


def never_fits(fleet: Fleet, gang: Gang) -> bool:
    """Whether the gang would not fit even with every machine up and empty."""
    if any(explanations.never_fits(fleet, request) for request in gang.shapes):
        return True
    if not (gang.layout and fleet.machines):
        return False
    empty = alternatives.emptied(fleet)
    return not gangs.place_within(empty, _movable(gang), empty.offered)


def must_ever_fit(state: State, request: PlacementRequest, zone: ZoneInfo) -> None:
    if never_fits(state.fleet, request.gang) and not plan(state, request).placements:
        raise unmet_demand.marked(for_now(state, request, zone).as_problem(), state, request)


def for_now(state: State, request: PlacementRequest, zone: ZoneInfo) -> Advice:
    fleet, quota = state.fleet, state.quotas.of(request.owner)
    gang = request.gang.at(fleet.now)
    if gang.layout:
        advice: Advice = for_cluster(fleet, gang, quota, zone)
    else:
        sooner = reservation_use.next_chance(state.lab, state.session, fleet.machines, request)
        advice = on(fleet, gang.first, quota, zone, sooner)
    bound = quota.allows(gang.total, fleet.now, gang.first.ends_at)
    if bound.until <= fleet.now and not advice.never:
        advice.detail = (
            f"It could only borrow idle resources, since {bound.reason}. {advice.detail}"
        )
    return advice


def on(
    fleet: Fleet,
    request: Request,
    quota: Quota,
    zone: ZoneInfo,
    sooner: datetime | None = None,
    cause: Excess | None = None,
) -> Advice:
    """`sooner` is a start inside a reservation. `cause` is a quota's reason, if any."""
    needed = replace(request, ends_at=request.starts_at + offer.needs(request))
    refusal = explanations.why_not(fleet, needed)
    advice = Advice(
        detail=cause.words if cause and not refusal.never else refusal.sentence,
        never=refusal.never,
        machines=refusal.reasons,
        field=refusal.field,
    )
    steps, when = [], "now" if request.starts_at <= fleet.now else "then"
    starts = [start for start in (earliest(fleet, Gang((request,)), quota), sooner) if start]
    if starts and not refusal.never and not (cause and cause.is_timeless):
        advice.earliest_start = min(starts)
        how = ", with your reservation" if advice.earliest_start == sooner else ""
        steps.append(f"The earliest start is {show_time(next_minute(min(starts)), zone)}{how}.")
    if not cause and (spec := alternatives.smaller(fleet, request)):
        advice.smaller = as_asked(spec)
        steps.append(f"{_smaller_in_words(spec, request.spec)} would fit {when}.")
    length = fleet.longest(request) // _SHORTEST_OFFERED * _SHORTEST_OFFERED
    if not cause and timedelta(0) < length < request.length:
        advice.shorter = show_duration(length)
        steps.append(f"All of it fits {when} for {advice.shorter}.")
    if refusal.never and (split := alternatives.into_a_cluster(fleet, request)):
        count, member = split
        advice.cluster = AsACluster(size=count, **dict(as_asked(member)))
        steps.append(_on_a_cluster(advice.cluster, member))
    advice.detail = " ".join([advice.detail, *steps])
    return advice


def _smaller_in_words(spec: Spec, asked: Spec) -> str:
    disk, size = show_size(spec.disk_bytes), size_of(spec)
    if size == size_of(asked):
        return f"A disk of {disk}"
    size += " without a GPU" if asked.gpus and not spec.gpus else ""
    return f"{size}, with {disk} of disk," if spec.disk_bytes < asked.disk_bytes else size


def for_cluster(
    fleet: Fleet, gang: Gang, quota: Quota, zone: ZoneInfo, cause: Excess | None = None
) -> GangAdvice:
    """`cause` is a quota's reason, which replaces the machines' reasons."""
    if never_fits(fleet, gang):
        return _why_cluster_never_fits(fleet, gang)
    first = gang.first
    when = "now" if first.starts_at <= fleet.now else "then"
    needed = gang.during(first.starts_at, first.starts_at + offer.needs(first))
    lack = _what_lacks(fleet, needed, Preemption.BORROWERS)
    advice = GangAdvice(detail=f"The lab has {lack} {when}.")
    if cause:
        advice.detail = cause.words
    elif most := _most_members(fleet, needed, Preemption.BORROWERS):
        advice.most_members = most if most < len(gang.requests) else None
        advice.detail += f" {most} would fit." if advice.most_members else ""
    elif (stuck := explanations.why_not(fleet, needed.first)).reasons or not fleet.machines:
        advice.most_members, advice.machines = most, stuck.reasons
        advice.detail += f" {stuck.sentence}" if most == 0 else ""
    if not (cause and cause.is_timeless) and (start := earliest(fleet, gang, quota)):
        advice.earliest_start = start
        advice.detail += f" The earliest start is {show_time(next_minute(start), zone)}."
    return advice


def earliest(fleet: Fleet, gang: Gang, quota: Quota) -> datetime | None:
    found, cleared = offer.earliest(fleet, gang, quota), fleet.now + fleet.notice
    in_use = (lease.in_use for machine in fleet.machines for lease in machine.leases)
    if found and cleared <= found < cleared + _TIME_TO_ANSWER and any(in_use):
        return offer.earliest(fleet, gang.at(next_minute(cleared + _TIME_TO_ANSWER)), quota)
    return found


def _movable(gang: Gang) -> Gang:
    """A disk that cannot move just now can move once its machine is back."""
    return Gang(tuple(replace(request, may_move=True) for request in gang.requests), gang.layout)


def _why_cluster_never_fits(fleet: Fleet, gang: Gang) -> GangAdvice:
    for request in gang.shapes:
        if (alone := explanations.why_not(fleet, request)).never:
            detail = f"For one member, {alone.sentence[0].lower()}{alone.sentence[1:]}"
            return GangAdvice(detail=detail, never=True, machines=alone.reasons, field=alone.field)
    at_best = alternatives.emptied(fleet), _movable(gang), Preemption.AT_ONCE
    most = _most_members(*at_best)
    detail = f"Even with every machine up and empty, the lab has {_what_lacks(*at_best)}."
    detail += f" At most {most} would fit." if most is not None else ""
    return GangAdvice(detail=detail, never=True, most_members=most, field="size")


def _most_members(fleet: Fleet, gang: Gang, leaving: Preemption) -> int | None:
    """None for members that differ, and for those that have disks."""
    first = gang.first
    if len(gang.shapes) > 1 or first.disk_on:
        return None
    return gangs.most_that_fit(fleet, gang, fleet.free(first.starts_at, first.ends_at, leaving))


def _what_lacks(fleet: Fleet, gang: Gang, leaving: Preemption) -> str:
    """Name the disks if all members would fit with smaller ones."""
    count, spec = len(gang.requests), gang.first.spec
    if (most := _most_members(fleet, gang, leaving)) is not None and most < count:
        small = spec.model_copy(update={"disk_bytes": LEAST_DISK})
        requests = tuple(replace(request, spec=small) for request in gang.requests)
        if (_most_members(fleet, Gang(requests, gang.layout), leaving) or 0) >= count:
            disks = f"{count} {'disk' if count == 1 else 'disks'}"
            return f"too little disk space for {disks} of {show_size(spec.disk_bytes)}"
    return f"no capacity for {_in_words(gang)}"


def _in_words(gang: Gang) -> str:
    count, is_mixed = len(gang.requests), len({request.spec for request in gang.requests}) > 1
    size = f"{size_of(gang.total)} in all" if is_mixed else size_of(gang.first.spec)
    level = " on machines of one CPU level" if gang.layout and gang.layout.same_cpu_level else ""
    return f"{count} {'member' if count == 1 else 'members'} with {size}{level}"


def size_of(spec: Spec) -> str:
    return show_resources(spec.cpu_millis, spec.memory_bytes, spec.gpu_millis)


def _on_a_cluster(cluster: AsACluster, member: Spec) -> str:
    each = size_of(member)
    flags = f"--size {cluster.size} --cpus {cluster.cpus:g} --memory {cluster.memory}"
    flags += f" --gpus {cluster.gpus}" if cluster.gpus else ""
    return (
        f"For a program that spans machines, the lab can run a cluster of {cluster.size} with "
        f"{each} each: labyard cluster create NAME {flags}"
    )


def rfc3339(moment: datetime) -> str:
    return moment.isoformat().replace("+00:00", "Z")


def as_asked(spec: Spec) -> Smaller:
    sizes = {"memory": show_size(spec.memory_bytes), "disk": show_size(spec.disk_bytes)}
    return Smaller(cpus=spec.cpu_millis / 1000, gpus=spec.gpus, **sizes)
