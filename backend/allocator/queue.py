"""The order of the queue, and who in it starts when.

Each request is planned at its earliest start, around the plans of all who are ahead of it. So one
that starts out of turn delays none of them.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta

from backend.allocator import alternatives, batch_offer, offer
from backend.allocator.fair_share import Scales
from backend.allocator.fleet import Fleet
from backend.allocator.model import Placement, Request
from backend.allocator.quota import Quota
from backend.allocator.together import Batch

PLANNED = 100
"""Those further back have no plan yet, and start if they fit around these."""


@dataclass(frozen=True)
class Waiting:
    id: str
    person: str
    priority: int
    asked: Request | Batch
    """As if it were made now."""
    quota: Quota

    @property
    def requests(self) -> tuple[Request, ...]:
        return self.asked.requests if isinstance(self.asked, Batch) else (self.asked,)

    @property
    def request(self) -> Request:
        """The first."""
        return self.requests[0]


@dataclass(frozen=True)
class Turn:
    waiting: Waiting
    placements: tuple[Placement, ...]
    """One for each of its requests, or none."""
    is_due: bool
    """It is to be given those leases now. If not, they are a plan."""

    @property
    def placement(self) -> Placement | None:
        """The first."""
        return self.placements[0] if self.placements else None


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
        due = sum(scales.share(x.spec) * x.length.total_seconds() for x in waiting.requests)
        if lines[person]:
            heapq.heappush(heads, head(person, used + due))
    return ordered


def turns(fleet: Fleet, ordered: Iterable[Waiting], lookahead: timedelta) -> Iterator[Turn]:
    """The fleet and the quotas come to hold each lease and plan."""
    planned, refused = 0, set()
    for waiting in ordered:
        asked, quota, found = waiting.asked, waiting.quota, None
        # Room only shrinks on the way, so what has been refused once is not tried again.
        if (waiting.person, asked) not in refused:
            found = _offered(fleet, asked, quota)
        if not found:
            refused.add((waiting.person, asked))
            found = _planned(fleet, asked, quota) if planned < PLANNED else None
        # From here on, those in its way need their notice.
        is_due = bool(found and found[0].lease.starts_at <= fleet.now + fleet.notice + lookahead)
        planned += bool(found) and not is_due
        for one in found or ():
            is_in_use = one.lease.starts_at <= fleet.now and not one.must_wait
            lease = replace(one.lease, id=waiting.id, in_use=is_in_use)
            fleet.hold(one.machine.id, lease, one.disk_bytes)
            quota.hold(lease)
        yield Turn(waiting, tuple(found or ()), is_due)


def _offered(fleet: Fleet, asked: Request | Batch, quota: Quota) -> list[Placement] | None:
    if isinstance(asked, Batch):
        return batch_offer.now(fleet, asked, quota, can_wait=True)
    found = offer.offer(fleet, asked, quota, can_wait=True)
    return [found] if found else None


def _planned(fleet: Fleet, asked: Request | Batch, quota: Quota) -> list[Placement] | None:
    if isinstance(asked, Batch):
        return batch_offer.planned(fleet, asked, quota)
    if not (start := alternatives.earliest(fleet, asked, quota)):
        return None
    end = quota.allows(asked.spec, start, start + offer.length_of(asked, quota)).until
    found = offer.beginning(fleet, replace(asked, starts_at=start, ends_at=end))
    return [replace(found, must_wait=start > fleet.now)] if found else None
