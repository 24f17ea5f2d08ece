"""Which borrowers must leave a machine and when, and whether a guarantee can begin there."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from backend.allocator import holds
from backend.allocator.calendar import tick
from backend.allocator.holds import Leaving
from backend.allocator.model import Lease, Machine
from backend.allocator.tally import Tally

LOOKAHEAD = timedelta(seconds=15)
"""Longer than from one pass to the next, so that no notice comes late."""


@dataclass(frozen=True)
class Displacement:
    borrower: Lease
    stop_at: datetime
    needed_by: Lease


def displacements(
    machine: Machine, now: datetime, notice: timedelta, handover: timedelta
) -> list[Displacement]:
    """Those that are due for notice. `handover` is for one to stop and the next to start."""
    leases = [one for one in machine.leases if one.purpose != "plan"]
    horizon = now + notice + handover + LOOKAHEAD
    due = [one for one in leases if not one.in_use and not one.covered]
    due = [one for one in due if one.starts_at <= horizon and now < one.guaranteed_until]
    found: dict[str, Displacement] = {}
    tally = Tally(machine)
    # Use only rises when a guarantee begins. Of those that have begun, the newest is the cause.
    for at, need in {max(now, n.starts_at): n for n in sorted(due, key=_start)}.items():
        promised = [one for one in leases if _is_promised(one, at)]
        free = tally.left_by(promised)
        borrowers = [
            one
            for one in leases
            if one.in_use and one.id not in found and one.guaranteed_until <= at
            if not (one.covered and one.covered[0] <= at < one.covered[1])
        ]
        for borrower in sorted(borrowers, key=_claim_to_stay):
            if tally.fits(borrower, free):
                free -= tally.of(borrower)
                continue
            told = borrower.stop_at or now + notice
            # One that was let into a short gap knew its end from its start.
            gap = need.starts_at - borrower.starts_at
            came_later = need.booked_at and need.booked_at <= borrower.starts_at
            if came_later and timedelta(0) < gap < notice + handover:
                told = borrower.stop_at or now
            stop_at = max(borrower.guaranteed_until, told, at - handover)
            found[borrower.id] = Displacement(borrower, stop_at, need)
    return list(found.values())


def can_begin(machine: Machine, lease: Lease, now: datetime, notice: timedelta) -> bool:
    """Whether its room is empty. Before its time it may begin only on a reservation."""
    others = [one for one in machine.leases if one.id != lease.id and one.purpose != "plan"]
    if machine.unavailable or (now < lease.starts_at and not lease.draws_on):
        return False
    tally, in_use = Tally(machine), [one for one in others if one.in_use]
    if not tally.fits(lease, tally.left_by(in_use)):
        return False
    if lease.draws_on and now >= lease.starts_at:
        return True
    # Room that is empty may still be someone's reservation, or be promised until its own begins.
    counted = [one for one in others if one.in_use or one.purpose != "start" or lease.draws_on]
    held = [
        hold for one in counted for hold in holds.of_lease(one, Leaving.NOBODY, now, timedelta(0))
    ]
    # Nor may it leave a booking that begins soon to wait for a borrower's notice.
    end = lease.starts_at if lease.draws_on else min(lease.guaranteed_until, now + notice)
    return tally.fits(lease, tally.calendar(held).room(now, end)).item()


def _start(lease: Lease) -> datetime:
    return lease.starts_at


def _is_promised(lease: Lease, at: datetime) -> bool:
    spans = holds.of_lease(lease, Leaving.AT_ONCE, at, timedelta(0))
    return any(start <= tick(at) < end for _, start, end in spans)


def _claim_to_stay(lease: Lease) -> tuple[object, ...]:
    """Whoever has notice keeps it. Then the idle go, and as little as will do."""
    size = lease.gpu_millis, lease.cpu_millis, lease.memory_bytes
    return bool(lease.stop_at), lease.is_idle, [-n for n in size], lease.starts_at, lease.id
