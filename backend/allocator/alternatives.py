"""What can be had in place of what cannot: a later start, a smaller spec, a shorter time."""

from dataclasses import replace
from datetime import datetime, timedelta
from math import prod

import numpy as np

from backend.allocator.calendar import moment, tick
from backend.allocator.fleet import Fleet
from backend.allocator.holds import Leaving
from backend.allocator.model import Request
from backend.allocator.offer import length_of, needs
from backend.allocator.quota import Quota
from backend.protocol.amounts import LEAST_CPU, LEAST_DISK, LEAST_MEMORY
from backend.protocol.quantities import GIB
from backend.protocol.spec import LEAST_VM_MEMORY, WHOLE_CARD, Spec

_NO_QUOTA = Quota()


def earliest(fleet: Fleet, request: Request, quota: Quota = _NO_QUOTA) -> datetime | None:
    """From its own start on, if no guarantee is renewed. None if no machine that is up will do."""
    length, start = min(needs(request), length_of(request, quota)), request.starts_at
    while True:
        since, until = fleet.openings(request, start)
        starts = since[until - since >= length / timedelta(microseconds=1)]
        if not len(starts):
            return None
        found = moment(starts.min())
        allowed = quota.opens(request.spec, found, length)
        if allowed is None or allowed == found:
            return allowed
        start = allowed


def longest(fleet: Fleet, request: Request) -> timedelta:
    """For how long it fits from its start, up to its end."""
    since, until = fleet.openings(request, request.starts_at)
    reached = until[since == tick(request.starts_at)].max(initial=tick(request.starts_at))
    return moment(min(reached, tick(request.ends_at))) - request.starts_at


def smaller(fleet: Fleet, request: Request) -> Spec | None:
    """The nearest that fits at that time. One with no GPU is the last resort."""
    spec, end = request.spec, request.starts_at + needs(request)
    free = fleet.calendar(Leaving.BORROWERS).room(request.starts_at, end)
    least_disk = spec if request.disk_on else spec.model_copy(update={"disk_bytes": LEAST_DISK})
    cards = fleet.open_cards(spec, free).sum(axis=1).tolist()
    is_vm = spec.kind == "vm"
    least_cpu, least_memory = (1000, LEAST_VM_MEMORY) if is_vm else (LEAST_CPU, LEAST_MEMORY)
    found = []
    for row in np.flatnonzero(fleet.able(replace(request, spec=least_disk))).tolist():
        room = fleet.room_on(row, free)
        fits = request.disk_on or request.least_disk_bytes <= room.disk_bytes
        disk = spec.disk_bytes if fits else room.disk_bytes
        amounts = (
            _within(spec.cpu_millis, room.cpu_millis, 1000, least_cpu),
            _within(spec.memory_bytes, spec.memory_within(room.memory_bytes), GIB, least_memory),
            _within(spec.disk_bytes, disk, GIB, LEAST_DISK),
        )
        if all(amounts):
            gpus = min(spec.gpus, cards[row])
            asked = spec.cpu_millis, spec.memory_bytes, spec.disk_bytes
            found.append((gpus, prod(a / b for a, b in zip(amounts, asked, strict=True)), amounts))
    if not found:
        return None
    gpus, _, (cpu, memory, disk) = max(found, key=lambda one: (one[0] > 0, max(1, one[0]) * one[1]))
    sizes = {"cpu_millis": cpu, "memory_bytes": memory, "disk_bytes": disk, "gpus": gpus}
    nearest = spec.model_copy(
        update=sizes | {"card_millis": spec.card_millis if gpus else WHOLE_CARD}
    )
    return None if nearest == spec else nearest


def _within(asked: int, free: int, unit: int, least: int) -> int:
    """A round figure, which is easy to type."""
    if asked <= free:
        return asked
    return free // unit * unit if free >= 4 * unit or not free % unit else free // least * least
