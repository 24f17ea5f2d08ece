"""The lab's machines at one moment, as arrays. Rows are machines, in the order given."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import fields, replace
from datetime import datetime, timedelta
from functools import cached_property
from operator import attrgetter

import numpy as np

from backend.allocator import cards, filters, holds
from backend.allocator.calendar import (
    CARDS,
    CPU,
    MEMORY,
    Amounts,
    Calendar,
    Mask,
    Ticks,
    offered,
    taken,
)
from backend.allocator.demand import Demand
from backend.allocator.holds import Leaving
from backend.allocator.model import Card, Lease, Machine, Request, Room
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
        offers = [offered(machine, self.width) for machine in self.machines]
        self.offered: Amounts = np.array(offers, np.int64).reshape(-1, 2 + self.width)
        self.free_disk = np.array([one.free_disk_bytes for one in self.machines], np.int64)
        self._calendars: dict[Leaving, Calendar] = {}
        self._suited: dict[Hashable, tuple[Mask, Mask]] = {}
        self._well: dict[Hashable, Mask] = {}

    def calendar(self, leaving: Leaving) -> Calendar:
        if leaving not in self._calendars:
            held = (holds.of_machine(m, leaving, self.now, self.notice) for m in self.machines)
            self._calendars[leaving] = Calendar.of(self.machines, held, self.width)
        return self._calendars[leaving]

    def hold(self, machine_id: str, lease: Lease, disk_bytes: int = 0) -> None:
        """Count a new lease in what is decided next."""
        row = self.rows[machine_id]
        machine = self.machines[row]
        self.machines[row] = replace(machine, leases=(*machine.leases, lease))
        self.free_disk[row] -= disk_bytes
        amounts = taken(machine, lease, self.width)
        for leaving in self._calendars:
            for _, start, end in holds.of_lease(lease, leaving, self.now, self.notice):
                self._calendars[leaving] = self._calendars[leaving].less(row, amounts, start, end)

    def suited(self, spec: Spec) -> tuple[Mask, Mask]:
        """The machines whose hardware would do, and their usable cards that would."""
        key = spec.hardware, spec.kind, spec.gpu_memory_bytes, min(spec.gpus, 2)
        if (full_key := (key, spec.card_millis < WHOLE_CARD)) not in self._suited:
            firsts, like = self._likes
            unnamed = spec.model_copy(
                update={"hardware": spec.hardware.model_copy(update={"machine": None})}
            )
            would_do = np.array([not filters.of_hardware(unnamed, m) for m in firsts], np.bool_)[
                like
            ]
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
        if (key := (request.spec.datasets, request.spec.kind, request.home)) not in self._well:
            self._well[key] = self._where(lambda machine: not filters.of_health(request, machine))
        able = self.suited(request.spec)[0] & self._well[key]
        has_room = self.free_disk >= request.spec.disk_bytes
        if request.disk_on:
            has_room |= self._where(lambda machine: request.has_disk_on(machine.id))
            able &= self._where(request.can_be_on)
        return able & has_room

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
        return Room(max(0, cpu), max(0, memory), max(0, int(self.free_disk[row])), free_cards)

    def _where(self, check: Callable[[Machine], bool]) -> Mask:
        return np.array([check(machine) for machine in self.machines], np.bool_)

    @cached_property
    def _likes(self) -> tuple[list[Machine], list[int]]:
        """One of each set of like machines, and the set of each. A large lab has few sets."""
        sets: dict[Hashable, tuple[int, Machine]] = {}
        like = []
        for m in self.machines:
            facts = m.no_vms, m.architecture, m.cpu_vendor, m.cpu_flags, m.labels, m.shares_cards
            key = facts, *(_but_its_uuid(card) for card in m.offered.cards)
            like.append(sets.setdefault(key, (len(sets), m))[0])
        return [machine for _, machine in sets.values()], like


_but_its_uuid = attrgetter(*(one.name for one in fields(Card) if one.name != "uuid"))
