"""The order of the queue, and who in it starts when.

Each request is planned at its earliest start, around the plans of all who are ahead of it. So one
that starts out of turn delays none of them.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from backend.allocator import alternatives, offer
from backend.allocator.fair_share import Scales
from backend.allocator.fleet import Fleet
from backend.allocator.model import Placement, Request
from backend.allocator.quota import Quota

PLANNED = 100
"""Those further back have no plan yet, and start if they fit around these."""


@dataclass(frozen=True)
class Waiting:
    id: str
    person: str
    priority: int
    request: Request
    """As if it were made now."""
    quota: Quota


@dataclass(frozen=True)
class Turn:
    waiting: Waiting
    placement: Placement | None
    is_due: bool
    """It is to be given that lease now. If not, the lease is a plan."""


def in_order(
    oldest_first: Iterable[Waiting], usage: Mapping[str, float], scales: Scales
) -> list[Waiting]:
    """By priority, and then by who has had least, counting what they are about to get."""
    lines: defaultdict[str, deque[tuple[int, Waiting]]] = defaultdict(deque)
    for numbered in sorted(enumerate(oldest_first), key=lambda pair: -pair[1].priority):
        lines[numbered[1].person].append(numbered)

    def head(person: str, used: float) -> tuple[int, float, int, str]:
        number, waiting = lines[person][0]
        return -waiting.priority, used, number, person

    heads, ordered = sorted(head(person, usage.get(person, 0)) for person in lines), []
    while heads:
        _, used, _, person = heapq.heappop(heads)
        ordered.append(waiting := lines[person].popleft()[1])
        seconds = waiting.request.length.total_seconds()
        if lines[person]:
            heapq.heappush(heads, head(person, used + scales.share(waiting.request.spec) * seconds))
    return ordered


def turns(fleet: Fleet, ordered: Iterable[Waiting], lookahead: timedelta) -> Iterator[Turn]:
    """The fleet and the quotas come to hold each lease and plan."""
    planned, refused = 0, set()
    for waiting in ordered:
        request, quota, found = waiting.request, waiting.quota, None
        # Room only shrinks on the way, so what has been refused once is not tried again.
        if (waiting.person, request) not in refused:
            found = offer.offer(fleet, request, quota, can_wait=True)
        if not found:
            refused.add((waiting.person, request))
            if planned < PLANNED and (start := alternatives.earliest(fleet, request, quota)):
                found = _planned(fleet, request, quota, start)
        # From here on, those in its way need their notice.
        is_due = bool(found and found.lease.starts_at <= fleet.now + fleet.notice + lookahead)
        if found:
            planned += not is_due
            is_in_use = found.lease.starts_at <= fleet.now and not found.must_wait
            lease = replace(found.lease, id=waiting.id, in_use=is_in_use)
            disk_bytes = 0 if request.has_disk_on(found.machine.id) else request.spec.disk_bytes
            fleet.hold(found.machine.id, lease, disk_bytes)
            quota.hold(lease)
        yield Turn(waiting, found, is_due)


def _planned(fleet: Fleet, request: Request, quota: Quota, start: datetime) -> Placement | None:
    end = quota.allows(request.spec, start, start + offer.length_of(request, quota)).until
    found = offer.beginning(fleet, replace(request, starts_at=start, ends_at=end))
    return found and replace(found, must_wait=start > fleet.now)
