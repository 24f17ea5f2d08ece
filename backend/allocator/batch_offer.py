"""What a batch can have now, and when it can start. Its quota counts the whole."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from backend.allocator import together
from backend.allocator.calendar import moment, tick
from backend.allocator.fleet import Fleet
from backend.allocator.holds import Leaving
from backend.allocator.model import Placement
from backend.allocator.offer import SHORTEST, length_of, needs
from backend.allocator.quota import Quota
from backend.allocator.together import Batch

Placements = list[Placement]


def now(fleet: Fleet, batch: Batch, quota: Quota, can_wait: bool) -> Placements | None:
    """The same steps as for one request. Either all of them must wait, or none."""
    found = at_once(fleet, batch, quota) or _once_borrowers_leave(fleet, batch, quota)
    if found or can_wait or not batch.first.is_open:
        return found
    return at_once(fleet, batch, quota, least=timedelta(0))


def at_once(
    fleet: Fleet, batch: Batch, quota: Quota, least: timedelta = SHORTEST
) -> Placements | None:
    start = fleet.now
    until = quota.allows(batch.total, start, start + length_of(batch.first, quota)).until
    if until > start:
        return _beginning(fleet, batch.during(start, until), least)
    free = fleet.calendar(Leaving.NOBODY).room(start, start + fleet.notice)
    return together.place_within(fleet, batch.during(start, start), free)


def planned(fleet: Fleet, batch: Batch, quota: Quota) -> Placements | None:
    """At its earliest start, if no guarantee is renewed."""
    if not (start := earliest(fleet, batch, quota)):
        return None
    end = quota.allows(batch.total, start, start + length_of(batch.first, quota)).until
    found = _beginning(fleet, batch.during(start, end), SHORTEST)
    return found and [replace(one, must_wait=start > fleet.now) for one in found]


def earliest(fleet: Fleet, batch: Batch, quota: Quota) -> datetime | None:
    """From its own start on. Room only comes free where a step of some calendar begins."""
    length, start = min(needs(batch.first), length_of(batch.first, quota)), batch.first.starts_at
    calendar = fleet.calendar(Leaving.BORROWERS)
    steps, total = np.unique(calendar.since), batch.total
    while True:
        if together.place_within(fleet, batch, calendar.room(start, start + length)):
            allowed = quota.opens(total, start, length)
            if allowed is None or allowed == start:
                return allowed
            start = allowed
        elif len(later := steps[steps > tick(start)]):
            start = moment(later[0])
        else:
            return None


def _once_borrowers_leave(fleet: Fleet, batch: Batch, quota: Quota) -> Placements | None:
    start, begins, length = fleet.now, fleet.now + fleet.notice, length_of(batch.first, quota)
    until = quota.allows(batch.total, start, begins + length).until
    if until - begins < min(length, SHORTEST):
        return None

    def placed_until(end: datetime) -> Placements | None:
        unpromised = fleet.calendar(Leaving.AT_ONCE).room(start, end)
        return together.place_gently(
            fleet,
            batch.during(start, end),
            lambda leaving: np.minimum(unpromised, fleet.calendar(leaving).room(begins, end)),
        )

    found = _longest(fleet, batch.during(begins, until), SHORTEST, placed_until)
    return found and [replace(one, must_wait=True) for one in found]


def _beginning(fleet: Fleet, batch: Batch, least: timedelta) -> Placements | None:
    start = batch.first.starts_at
    return _longest(
        fleet, batch, least, lambda end: together.place(fleet, batch.during(start, end))
    )


def _longest(
    fleet: Fleet,
    batch: Batch,
    least: timedelta,
    placed_until: Callable[[datetime], Placements | None],
) -> Placements | None:
    """For all of its time or, if it is open, up to the latest step of a calendar that will do."""
    start, end = batch.first.starts_at, batch.first.ends_at
    if found := placed_until(end):
        return found
    steps = np.unique(fleet.calendar(Leaving.BORROWERS).since)
    is_enough = (steps > tick(start)) & (steps >= tick(start + needs(batch.first, least)))
    ends = [moment(one) for one in steps[is_enough & (steps < tick(end))]]
    fitting = bisect_left(ends, True, key=lambda one: not placed_until(one))
    return placed_until(ends[fitting - 1]) if fitting else None
