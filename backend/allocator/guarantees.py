"""Whether a lease can be extended or grown where it is, and whether a reservation can be kept."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from backend.allocator import holds
from backend.allocator.calendar import MachineSums, moment, tick
from backend.allocator.explanations import IN_THE_WAY
from backend.allocator.fleet import Fleet
from backend.allocator.holds import Preemption
from backend.allocator.model import Lease, Machine, Resources
from backend.allocator.preemption import can_begin
from backend.allocator.quota import Bound, Quota
from backend.protocol.quantities import show_duration


def furthest(
    machine: Machine, lease: Lease, quota: Quota, end: datetime, now: datetime, notice: timedelta
) -> Bound:
    """The latest end up to `end`. It may be in the past, or before the guarantee's present end."""
    bounds = [Bound(end)]
    if end - lease.starts_at > quota.longest:
        reason = f"your quota is {show_duration(quota.longest)} for one lease"
        bounds.append(Bound(lease.starts_at + quota.longest, reason))
    # The lease already has its resources, whatever is used outside Labyard.
    others = tuple(other for other in machine.leases if other.id != lease.id)
    rest = replace(machine, leases=others, taken_from_outside=Resources(0, 0, 0))
    sums = MachineSums(machine)
    calendar = sums.calendar(holds.of_machine(rest, Preemption.BORROWERS, now, notice))
    is_short = ~sums.fits(lease, calendar.free)
    more = replace(lease, starts_at=max(now, lease.guaranteed_until), guaranteed_until=end)
    for _, start, stop in holds.guaranteed(more):
        if (allowed := quota.allows(lease, moment(start), moment(stop))).reason:
            bounds.append(allowed)
        blocking = calendar.since[is_short & (calendar.until > start) & (calendar.since < stop)]
        if len(blocking):
            at = moment(max(start, blocking[0]))
            bounds.append(Bound(at, f"its resources are needed for {_who_needs(others, at)}"))
    return min(bounds, key=lambda bound: bound.until)


def _who_needs(leases: tuple[Lease, ...], at: datetime) -> str:
    there = [
        lease
        for lease in leases
        if not lease.in_use and lease.starts_at <= at < lease.guaranteed_until
    ]
    latest = max(there, key=lambda lease: lease.starts_at, default=None)
    return IN_THE_WAY[latest.purpose if latest else "start"]


def why_not_larger(
    machine: Machine, grown: Lease, quota: Quota, now: datetime, notice: timedelta
) -> str:
    """Why a lease cannot grow without a preemption, as the end of a sentence. Empty if it can."""
    if machine.unavailable:
        return f'machine "{machine.name}" {machine.unavailable}'
    outside = machine.taken_from_outside
    beside = Lease(outside.cpu_millis, outside.memory_bytes, now, now, in_use=True, id="outside")
    if not can_begin(replace(machine, leases=(*machine.leases, beside)), grown, now, notice):
        return f'machine "{machine.name}" does not have enough free resources'
    anew, end = replace(grown, guaranteed_until=now), grown.guaranteed_until
    bound = furthest(machine, anew, quota, end, now, notice)
    return bound.reason if now < end and bound.until < end else ""


def broken_reservations(fleet: Fleet) -> Iterator[tuple[Machine, Lease, str]]:
    """Yield each occurrence of a reservation that its machine cannot provide, and why."""
    calendar = fleet.calendar(Preemption.AT_ONCE)
    is_short = (calendar.free < 0).any(axis=1) & (calendar.until > tick(fleet.now))
    overbooked = set(calendar.machine[is_short].tolist())
    for row, machine in enumerate(fleet.machines):
        for lease in machine.leases:
            if lease.purpose == "reservation" and lease.guaranteed_until > fleet.now:
                why = _lacks(machine, lease)
                if not why and row in overbooked and not still_fits(machine, lease, fleet.now):
                    why = _why_short(machine, lease)
                if why:
                    yield machine, lease, why


def still_fits(machine: Machine, lease: Lease, now: datetime) -> bool:
    """Whether the rest of a lease fits beside the other guarantees on its machine."""
    start, end, sums = max(now, lease.starts_at), lease.guaranteed_until, MachineSums(machine)
    others = (other for other in machine.leases if other.id != lease.id and other.purpose != "plan")
    calendar = sums.calendar(hold for other in others for hold in holds.guaranteed(other))
    has_the_gpus = {gpu.uuid for gpu in machine.offered.cards}.issuperset(lease.cards)
    return has_the_gpus and sums.fits(lease, calendar.free_during(start, end)).item()


def _lacks(machine: Machine, lease: Lease) -> str:
    if machine.unavailable:
        return f'machine "{machine.name}" {machine.unavailable}'
    if not {gpu.uuid for gpu in machine.offered.cards if gpu.is_usable}.issuperset(lease.cards):
        return (
            f'one of its GPUs on "{machine.name}" has failed, is reserved, or is used outside '
            "Labyard"
        )
    return ""


def _why_short(machine: Machine, lease: Lease) -> str:
    is_closed = any(
        other.starts_at < lease.guaranteed_until and lease.starts_at < other.guaranteed_until
        for other in machine.leases
        if other.purpose == "maintenance"
    )
    return (
        f'machine "{machine.name}" '
        f"{'has maintenance then' if is_closed else 'offers less than it did'}"
    )
