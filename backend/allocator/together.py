"""Places several requests for the same time, all or none."""

from collections import Counter
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

import numpy as np

from backend.allocator import filters
from backend.allocator.calendar import CARDS, CPU, MEMORY, Amounts, Mask, taken
from backend.allocator.fleet import Fleet
from backend.allocator.holds import Leaving
from backend.allocator.model import Machine, Placement, Request
from backend.allocator.place import GENTLEST_FIRST, place_in
from backend.protocol.spec import Spec


@dataclass(frozen=True)
class Batch:
    """Members of a cluster that are admitted together. Their machines are of one architecture."""

    requests: tuple[Request, ...]
    """All have the times of the first."""
    is_spread: bool = False
    """Over as many machines as have room. Else they are packed on as few."""
    same_cpu_level: bool = False
    beside: tuple[str, ...] = ()
    """The machine of each member that has room already."""

    @property
    def first(self) -> Request:
        return self.requests[0]

    @cached_property
    def shapes(self) -> Counter[Request]:
        return Counter(self.requests)

    @property
    def total(self) -> Spec:
        """For quotas. All its cards are counted as one."""
        specs = [one.spec for one in self.requests]
        sums = {
            "cpu_millis": sum(one.cpu_millis for one in specs),
            "memory_bytes": sum(one.memory_bytes for one in specs),
            "card_millis": sum(one.gpu_millis for one in specs),
        }
        return specs[0].model_copy(update={**sums, "gpus": 1})

    def during(self, start: datetime, end: datetime) -> "Batch":
        requests = (replace(one, starts_at=start, ends_at=end) for one in self.requests)
        return replace(self, requests=tuple(requests))


def place(fleet: Fleet, batch: Batch) -> list[Placement] | None:
    """For all of its time, in the order of its requests. Borrowers leave only if they must."""
    span = batch.first.starts_at, batch.first.ends_at
    return place_gently(fleet, batch, lambda leaving: fleet.calendar(leaving).room(*span))


def place_gently(
    fleet: Fleet, batch: Batch, room: Callable[[Leaving], Amounts]
) -> list[Placement] | None:
    staying = replace(batch, requests=tuple(one.staying() for one in batch.requests))
    for way in dict.fromkeys([staying, batch]):
        for leaving in GENTLEST_FIRST:
            if found := place_within(fleet, way, room(leaving)):
                return found
    return None


def place_within(fleet: Fleet, batch: Batch, free: Amounts) -> list[Placement] | None:
    shapes = batch.shapes
    counts = {one: how_many_fit(fleet, one, free) for one in shapes}
    found = [
        placed
        for alike in _sets_of_machines(fleet, batch)
        # For like requests this is the whole answer, which makes a refusal quick.
        if all(counts[one][alike].sum() >= wanted for one, wanted in shapes.items())
        if (placed := _one_by_one(fleet, batch, free, alike))
    ]
    sign = -1 if batch.is_spread else 1
    return min(found, key=lambda all_: sign * len({x.machine.id for x in all_}), default=None)


def most_that_fit(fleet: Fleet, batch: Batch, free: Amounts) -> int:
    """Of requests like its first."""
    counts = how_many_fit(fleet, batch.first, free)
    return max((int(counts[alike].sum()) for alike in _sets_of_machines(fleet, batch)), default=0)


def first_left_over(fleet: Fleet, batch: Batch) -> tuple[int, Fleet] | None:
    """The first request that finds no empty room, and the lab with those before it placed."""
    fleet = Fleet(fleet.machines, fleet.now, fleet.notice, fleet.demand)
    for number, request in enumerate(batch.requests):
        free = fleet.calendar(Leaving.NOBODY).room(request.starts_at, request.ends_at)
        if not (found := place_in(fleet, request, free)):
            return number, fleet
        fleet.hold(found.machine.id, found.lease, found.disk_bytes)
    return None


def how_many_fit(fleet: Fleet, request: Request, free: Amounts) -> Amounts:
    """By machine."""
    spec, free = request.spec, np.maximum(free, 0)
    counts = np.minimum(free[:, CPU] // spec.cpu_millis, free[:, MEMORY] // spec.memory_bytes)
    if spec.gpus:
        shares = fleet.suited(spec)[1] * (free[:, CARDS] // spec.card_millis)
        counts = np.minimum(counts, shares.sum(axis=1) // spec.gpus)
    if not request.disk_on:
        counts = np.minimum(counts, fleet.free_disk // request.least_disk_bytes)
    return np.asarray(counts * fleet.able(request))


def kind_of(machine: Machine, same_cpu_level: bool) -> tuple[str, int]:
    """What the machines of one cluster have in common."""
    return machine.architecture, filters.cpu_level(machine.cpu_flags) if same_cpu_level else 0


def _sets_of_machines(fleet: Fleet, batch: Batch) -> Iterator[Mask]:
    kinds = [kind_of(one, batch.same_cpu_level) for one in fleet.machines]
    of_the_rest = [kinds[fleet.rows[one]] for one in batch.beside]
    for kind in [min(of_the_rest)] if of_the_rest else sorted(set(kinds)):
        yield np.array([one == kind for one in kinds], np.bool_)


def _one_by_one(fleet: Fleet, batch: Batch, free: Amounts, alike: Mask) -> list[Placement] | None:
    """Those that fit beside their disks come first, and then the largest."""
    fleet, free = copy(fleet), free.copy()
    members = np.array([batch.beside.count(one.id) for one in fleet.machines], np.int64)
    largest_first = sorted(enumerate(batch.requests), key=lambda pair: _size(pair[1]), reverse=True)
    tries = [(number, one.staying()) for number, one in largest_first if one.disk_on]
    placed: dict[int, Placement] = {}
    for number, request in (*tries, *largest_first):
        if number in placed:
            continue
        counts = how_many_fit(fleet, request, free) * alike
        among = _suiting(batch, request, counts, members, len(batch.requests) - len(placed), fleet)
        if found := place_in(fleet, request, free, among):
            row = fleet.rows[found.machine.id]
            free[row] -= taken(found.machine, found.lease, fleet.width)
            fleet.take_disk(row, found.disk_bytes)
            members[row] += 1
            placed[number] = _explained(batch, request, found)
    is_whole = len(placed) == len(batch.requests)
    return [placed[number] for number in sorted(placed)] if is_whole else None


def _suiting(
    batch: Batch, request: Request, counts: Amounts, members: Amounts, left: int, fleet: Fleet
) -> Mask:
    """The machines that its layout leaves to the scoring."""
    fitting = np.asarray(counts > 0)
    has_a_copy = request.copy_on in fleet.rows and fitting[fleet.rows[request.copy_on]]
    if has_a_copy or not fitting.any():
        return fitting
    # Packed: where members are already, and then where most of the rest fit.
    merit = -members if batch.is_spread else np.minimum(counts, left) + (members > 0) * (left + 1)
    return np.asarray(fitting & (merit == merit[fitting].max()))


def _size(request: Request) -> tuple[int, int, int]:
    return request.spec.gpu_millis, request.spec.memory_bytes, request.spec.cpu_millis


def _explained(batch: Batch, request: Request, found: Placement) -> Placement:
    if request.disk_on == found.machine.id or request.spec.hardware.machine:
        return found
    layout = "spread over as many" if batch.is_spread else "packed on as few"
    return replace(found, reason=f"Its cluster is {layout} machines as there is room for.")
