"""The lab's machines at one moment, as arrays. Rows are machines, in the order given."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from backend.allocator import cards, filters, holds
from backend.allocator.calendar import (
    CARDS,
    CPU,
    MEMORY,
    Amounts,
    Calendar,
    Layer,
    Mask,
    Ticks,
    offered,
    taken,
)
from backend.allocator.demand import Demand
from backend.allocator.holds import Leaving
from backend.allocator.model import Lease, Machine, Request, Room
from backend.protocol.spec import WHOLE_CARD, Spec


class Fleet:
    def __init__(
        self,
        machines: Iterable[Machine],
        now: datetime,
        notice: timedelta = timedelta(0),
        demand: Demand | None = None,
    ) -> None:
        """`notice` is how long it takes from telling a borrower until its room is free."""
        self.machines = list(machines)
        self.now, self.notice, self.demand = now, notice, demand or Demand()
        self.rows = {machine.id: row for row, machine in enumerate(self.machines)}
        self.width = max((len(machine.offered.cards) for machine in self.machines), default=0)
        offers = chain.from_iterable(offered(machine, self.width) for machine in self.machines)
        self.offered: Amounts = np.fromiter(offers, np.int64).reshape(-1, 2 + self.width)
        self.free_disk = np.array([one.free_disk_bytes for one in self.machines], np.int64)
        self.free_space = np.array([one.free_space_bytes for one in self.machines], np.int64)
        self._calendars: dict[Leaving, Calendar] = {}
        self._suited: dict[Hashable, tuple[Mask, Mask]] = {}
        self._well: dict[Hashable, Mask] = {}

    def calendar(self, leaving: Leaving) -> Calendar:
        if leaving not in self._calendars:
            layers = [self._layer(machine, leaving) for machine in self.machines]
            self._calendars[leaving] = Calendar.of(self.offered, layers)
        return self._calendars[leaving]

    def hold(self, machine_id: str, lease: Lease, disk_bytes: int = 0) -> None:
        """Count a new lease in what is decided next."""
        row = self.rows[machine_id]
        machine = self.machines[row]
        self.machines[row] = replace(machine, leases=(*machine.leases, lease))
        self.take_disk(row, disk_bytes)
        amounts = taken(machine, lease, self.width)
        for leaving in self._calendars:
            for _, start, end in holds.of_lease(lease, leaving, self.now, self.notice):
                self._calendars[leaving] = self._calendars[leaving].less(row, amounts, start, end)

    def take_disk(self, row: int, size: int) -> None:
        """The arrays are replaced, so a shallow copy of the fleet has its own."""
        if size:
            taken = np.equal(np.arange(len(self.machines)), row) * size
            self.free_disk, self.free_space = self.free_disk - taken, self.free_space - taken

    def disk_bytes_for(self, request: Request, row: int) -> int:
        free = int(self.free_disk[row]), int(self.free_space[row])
        return request.disk_bytes_on(self.machines[row].id, *free)

    def suited(self, spec: Spec) -> tuple[Mask, Mask]:
        """The machines whose hardware would do, and their usable cards that would."""
        key = spec.hardware, spec.kind, spec.gpu_memory_bytes, min(spec.gpus, 2)
        if (full_key := (key, spec.card_millis < WHOLE_CARD)) not in self._suited:
            firsts, like = self.likes
            unnamed = spec.model_copy(
                update={"hardware": spec.hardware.model_copy(update={"machine": None})}
            )
            are_fit = [not filters.of_hardware(unnamed, machine) for machine in firsts]
            would_do = np.array(are_fit, np.bool_)[like]
            if spec.hardware.machine:
                would_do &= self._where(lambda machine: not filters.is_the_one_named(spec, machine))
            its_cards = np.zeros((len(firsts), self.width), np.bool_)
            for row, machine in zip(its_cards, firsts, strict=True):
                found = machine.offered.cards
                row[: len(found)] = [
                    one.is_usable and cards.is_suitable(spec, one) for one in found
                ]
            self._suited[full_key] = would_do, its_cards[like]
        return self._suited[full_key]

    def able(self, request: Request) -> Mask:
        """The machines that could take it if they had the CPUs, memory and cards free."""
        key = request.spec.required_datasets, request.spec.kind, request.home
        if key not in self._well:
            self._well[key] = self._where(lambda machine: not filters.of_health(request, machine))
        able = self.suited(request.spec)[0] & self._well[key]
        has_space = self.free_disk >= request.least_disk_bytes
        if request.disk_on:
            has_its_disk = self._where(lambda machine: request.has_disk_on(machine.id))
            can_back_it = np.maximum(self.free_space, 0) >= request.least_space_bytes
            has_space = np.where(has_its_disk, can_back_it, has_space)
            able &= self._where(request.can_be_on)
        return able & has_space

    def open_cards(self, spec: Spec, free: Amounts) -> Mask:
        return self.suited(spec)[1] & (free[:, CARDS] >= spec.card_millis)

    def fitting(self, request: Request, free: Amounts) -> Mask:
        spec = request.spec
        fits = (free[:, CPU] >= spec.cpu_millis) & (free[:, MEMORY] >= spec.leased_memory_bytes)
        if spec.gpus:
            fits &= self.open_cards(spec, free).sum(axis=1) >= spec.gpus
        return fits & self.able(request)

    def openings(self, request: Request, not_before: datetime) -> tuple[Ticks, Ticks]:
        """From when until when it fits, if borrowers leave as soon as their notice allows."""
        spec, calendar = request.spec, self.calendar(Leaving.BORROWERS)
        return calendar.openings(spec, self.able(request), self.suited(spec)[1], not_before)

    def room_on(self, row: int, free: Amounts, card_millis: int = WHOLE_CARD) -> Room:
        """With the usable cards that have so much free."""
        cpu, memory, *shares = free[row].tolist()
        pairs = zip(self.machines[row].offered.cards, shares, strict=False)
        free_cards = tuple(card for card, left in pairs if card.is_usable and left >= card_millis)
        disk, space = max(0, int(self.free_disk[row])), max(0, int(self.free_space[row]))
        return Room(max(0, cpu), max(0, memory), disk, free_cards, space)

    def _layer(self, machine: Machine, leaving: Leaving) -> Layer:
        known, gone_by = machine.worked_out, self.now + self.notice
        kept: tuple[datetime, Layer] | None = known.get(leaving)
        if kept and gone_by < kept[0]:
            return kept[1]
        layer = Layer.of(machine, holds.of_machine(machine, leaving, self.now, self.notice))
        if gone_by < (until := holds.settled_until(machine, leaving)):
            known[leaving] = until, layer
        return layer

    def _where(self, check: Callable[[Machine], bool]) -> Mask:
        return np.array([check(machine) for machine in self.machines], np.bool_)

    @cached_property
    def likes(self) -> tuple[list[Machine], NDArray[np.intp]]:
        """One of each set of like machines, and the set of each. A large lab has few sets."""
        sets: dict[Hashable, tuple[int, Machine]] = {}
        like = [sets.setdefault(m.likeness, (len(sets), m))[0] for m in self.machines]
        return [machine for _, machine in sets.values()], np.array(like, np.intp)
