"""What a request for now can have, from the best to the least."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from backend.allocator.calendar import moment, tick
from backend.allocator.fleet import Fleet
from backend.allocator.holds import Leaving
from backend.allocator.model import Placement, Request
from backend.allocator.place import GENTLEST_FIRST, place, place_in
from backend.allocator.quota import Quota

SHORTEST = timedelta(hours=1)
"""For an open request, a gap that is worth waiting for, or displacing someone for."""


def at_once(
    fleet: Fleet, request: Request, quota: Quota, least: timedelta = SHORTEST
) -> Placement | None:
    """Room that is free now: guaranteed as far as the quota goes, or else borrowed."""
    now = fleet.now
    until = quota.allows(request.spec, now, now + length_of(request, quota)).until
    if until <= now:
        return _borrowed(fleet, request)
    return beginning(fleet, replace(request, ends_at=until), least)


def once_borrowers_leave(fleet: Fleet, request: Request, quota: Quota) -> Placement | None:
    """The lease begins now, so that it may start as soon as they have gone."""
    now, begins, length = fleet.now, fleet.now + fleet.notice, length_of(request, quota)
    until = quota.allows(request.spec, now, begins + length).until
    if until - begins < min(length, SHORTEST):
        return None
    for end in _ends(fleet, replace(request, starts_at=begins, ends_at=until), SHORTEST):
        unpromised = fleet.calendar(Leaving.AT_ONCE).room(now, end)
        for leaving in GENTLEST_FIRST:
            free = np.minimum(unpromised, fleet.calendar(leaving).room(begins, end))
            if found := place_in(fleet, replace(request, ends_at=end), free):
                return replace(found, must_wait=True)
    return None


def offer(fleet: Fleet, request: Request, quota: Quota, can_wait: bool) -> Placement | None:
    """One who cannot wait takes any gap, however short."""
    found = at_once(fleet, request, quota)
    for way in request.staying_first():
        found = found or once_borrowers_leave(fleet, way, quota)
    if found or can_wait or not request.is_open:
        return found
    return at_once(fleet, request, quota, least=timedelta(0))


def beginning(fleet: Fleet, request: Request, least: timedelta = SHORTEST) -> Placement | None:
    """At its start: for all of its time or, if it is open, for the longest that there is."""
    for way in request.staying_first():
        for end in _ends(fleet, way, least):
            if found := place(fleet, replace(way, ends_at=end)):
                return found
    return None


def length_of(request: Request, quota: Quota) -> timedelta:
    return min(request.length, quota.longest)


def _ends(fleet: Fleet, request: Request, least: timedelta) -> list[datetime]:
    start, end = request.starts_at, request.ends_at
    since, until = fleet.openings(request, start)
    reached = np.unique(np.minimum(until[since == tick(start)], tick(end)))[::-1]
    return [moment(one) for one in reached if one >= tick(start + needs(request, least))]


def needs(request: Request, least: timedelta = SHORTEST) -> timedelta:
    """The shortest time that will do."""
    length = request.length
    return min(length, least) if request.is_open else length


def _borrowed(fleet: Fleet, request: Request) -> Placement | None:
    """It displaces nobody, and is not let in only to be given notice."""
    free = fleet.calendar(Leaving.NOBODY).room(fleet.now, fleet.now + fleet.notice)
    return place_in(fleet, replace(request, ends_at=fleet.now), free)
