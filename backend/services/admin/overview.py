"""The admins' overview: what is leased and used, by machine and by person, and what is wrong."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from pydantic import BaseModel
from sqlmodel import Session, col, select

from backend.protocol.gpus import Card
from backend.protocol.messages import HostStatus
from backend.protocol.quantities import first_few, show_resources
from backend.protocol.spec import WHOLE_GPU
from backend.protocol.times import show_time
from backend.services.accounts import outbox
from backend.services.admin.current_usage import Amounts, Hold, Holds, Totals, Use, largest_first
from backend.services.admin.machines.view import MachineView, Trouble, Troubles, views_of
from backend.services.core import Actor, Lab
from backend.services.core.paging import WHOLE, Page, PageRequest
from backend.services.fleet import machine_cache, machine_records, reservation_records
from backend.services.fleet.host_status import Topic
from backend.services.fleet.machine_rows import MachineSummary
from backend.services.fleet.machine_states import Standing
from backend.services.workloads.snapshots import nightly
from backend.store.tables import NOBODY, Lease, Machine, Person


class CardUse(Card):
    leased: float
    """The leased fraction of the GPU."""
    holders: list[str]
    """The environments and reservations that lease it, as OWNER/NAME."""
    is_held_back: bool


class MachineUse(Use):
    name: str
    state: Standing
    offered: Amounts
    lent: Amounts
    cards: list[CardUse]


class PersonUse(Use):
    name: str


class Idle(BaseModel):
    owner: str
    name: str
    what: Literal["environment", "reservation"]
    machine: str
    leased: Amounts
    size: str
    seconds: int
    is_guaranteed: bool


class Overview(Use):
    offered: Amounts
    lent: Amounts
    """Idle resources that are lent. They are not part of `leased` or `used`."""
    machines: list[MachineUse]
    people: list[PersonUse]
    """The people who lease the most come first."""
    idle: list[Idle]
    troubles: list[Trouble]


@dataclass(frozen=True)
class Dashboard:
    """The overview with only the first entries of its lists, and the lengths of those."""

    overview: Overview
    machines: Page[MachineUse]
    has_machines: bool
    people_count: int
    idle_count: int
    unsent_count: int
    unsent_problem: str | None


def overview(lab: Lab, actor: Actor) -> Overview:
    return dashboard(lab, actor, WHOLE, None).overview


def dashboard(lab: Lab, actor: Actor, request: PageRequest, limit: int | None) -> Dashboard:
    """`request` selects the machines, and `limit` shortens the lists of people and idle leases."""
    with lab.database.read() as session:
        survey = Survey(lab, session, actor)
        rows = machine_records.search(lab, session, request)
        machines = rows.with_items(survey.use_of(rows.items))
        people = survey.holds.by_person()
        lent = people.pop(NOBODY, Totals())
        idle, idle_count = survey.holds.idle(limit)
        shown = Overview(
            **dict(Totals.sum(people.values()).use),
            offered=offered(survey.machines.values()),
            lent=lent.leased,
            machines=machines.items,
            people=_largest_holders(session, people, limit),
            idle=[_idle(hold, survey.machines[hold.machine_id].name) for hold in idle],
            troubles=survey.troubles(),
        )
        counts = (len(people), idle_count, *outbox.backlog(session))
        return Dashboard(shown, machines, bool(survey.machines), *counts)


def of_machine(lab: Lab, actor: Actor, name: str) -> tuple[MachineUse, list[Trouble]]:
    actor.must_be_admin("see the overview")
    with lab.database.read() as session:
        machine = machine_records.named(session, name)
        survey = Survey(lab, session, actor, [machine.id])
        return survey.use_of([machine])[0], survey.troubles()


class Survey:
    """Reads the state of all machines, or of those with these ids."""

    def __init__(
        self, lab: Lab, session: Session, actor: Actor, ids: Collection[str] | None = None
    ) -> None:
        actor.must_be_admin("see the overview")
        self._lab, self._session, self._actor = lab, session, actor
        summaries = machine_cache.summaries(lab, session, ids)
        self.machines = {machine.id: machine for machine in summaries}
        self.holds = Holds(lab, session, self._ids_in("offline"))

    def use_of(self, machines: Sequence[Machine]) -> list[MachineUse]:
        ids = [machine.id for machine in machines]
        totals, lent = self.holds.by_machine(ids), self.holds.lent_by_machine(ids)
        holds = defaultdict(list)
        for hold in self.holds.on(ids):
            holds[hold.machine_id].append(hold)
        return [
            MachineUse(
                **dict(totals[machine.id].use),
                name=machine.name,
                state=(state := self.machines[machine.id].standing),
                offered=offered([self.machines[machine.id]]),
                lent=lent[machine.id].leased,
                cards=list(_gpus(machine, state == "offline", holds[machine.id])),
            )
            for machine in machines
        ]

    def troubles(self) -> list[Trouble]:
        lab, session, actor = self._lab, self._session, self._actor
        is_down = col(Machine.id).in_(self._ids_in("offline", "broken"))
        views = views_of(lab, session, actor, machine_records.present(session, is_down))
        found = [_of_state(actor, view) for view in views]
        finder = Troubles(session)
        for machine in self.machines.values():
            if machine.state != "offline":
                found += finder.on(machine, machine.warnings)
        is_endangered = reservation_records.with_a_lease(Lease.note != "")
        for booking in reservation_records.present(session, is_endangered):
            lease = next(lease for lease in booking.leases if lease.note)
            if lease.machine_id in self.machines:
                name = self.machines[lease.machine_id].name
                text = f'Reservation "{booking.full_name}" cannot be kept: {lease.note}.'
                found.append(Trouble(machine=name, topic="reservation", text=text))
        found += self._overdue_disks()
        return sorted(found, key=lambda trouble: get_args(Topic).index(trouble.topic))

    def _overdue_disks(self) -> Iterator[Trouble]:
        by_machine = defaultdict(list)
        for disk in nightly.overdue(self._lab, self._session):
            by_machine[disk.machine].append(f"{disk.owner}/{disk.name}")
        for machine in self.machines.values():
            if names := by_machine.get(machine.name):
                text = f"These disks have had no snapshot for two days: {first_few(names, 8)}."
                yield Trouble(machine=machine.name, topic="snapshot", text=text)

    def _ids_in(self, *states: str) -> list[str]:
        return [key for key, machine in self.machines.items() if machine.state in states]


def offered(machines: Collection[MachineSummary]) -> Amounts:
    return Amounts(
        cpus=sum(machine.cpu_millis for machine in machines) / 1000,
        memory_bytes=sum(machine.memory_bytes for machine in machines),
        gpus=sum(machine.gpus for machine in machines),
    )


def _largest_holders(
    session: Session, totals: dict[str, Totals], limit: int | None
) -> list[PersonUse]:
    names = dict(session.exec(select(Person.id, Person.name)).all())
    ranked = sorted(totals, key=lambda key: (largest_first(totals[key]), names[key]))
    return [PersonUse(name=names[key], **dict(totals[key].use)) for key in ranked[:limit]]


def _gpus(machine: Machine, is_offline: bool, holds: list[Hold]) -> Iterator[CardUse]:
    unknown = {"use_percent": None, "used_memory_bytes": None} if is_offline else {}
    for gpu in (machine.surroundings or HostStatus()).cards.found:
        if not gpu.is_split:
            holders = [hold for hold in holds if gpu.uuid in hold.gpus]
            yield CardUse(
                **dict(gpu) | unknown,
                leased=sum(hold.gpus[gpu.uuid] for hold in holders) / WHOLE_GPU,
                holders=sorted(f"{hold.owner}/{hold.name}" for hold in holders),
                is_held_back=bool(machine.held_back and gpu.uuid in machine.held_back.cards),
            )


def _idle(hold: Hold, machine: str) -> Idle:
    return Idle(
        owner=hold.owner,
        name=hold.name,
        what="reservation" if hold.is_reservation else "environment",
        machine=machine,
        leased=hold.totals.leased,
        size=show_resources(hold.cpu_millis, hold.memory_bytes, sum(hold.gpus.values())),
        seconds=hold.idle_seconds or 0,
        is_guaranteed=hold.is_guaranteed,
    )


def _of_state(actor: Actor, machine: MachineView) -> Trouble:
    if machine.state != "offline":
        text = machine.detail
    elif machine.seen_at:
        text = f"It has not reported since {show_time(machine.seen_at, actor.zone)}."
    else:
        text = "Its agent has not reported yet."
    return Trouble(machine=machine.name, topic="machine", text=text)
