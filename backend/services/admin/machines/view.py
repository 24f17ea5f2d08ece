"""Machines as people see them: what they offer, what is free, and what is wrong."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from pydantic import BaseModel
from sqlmodel import Session, col, select

from backend.allocator.filters import cpu_level
from backend.allocator.fleet import Fleet
from backend.allocator.holds import Preemption
from backend.allocator.model import Resources
from backend.protocol.gpus import Card
from backend.protocol.messages import HostStatus
from backend.protocol.self_test import Versions
from backend.protocol.vms import Accelerator, Vms
from backend.services.admin.machines.self_test import SelfTestView, self_test_of
from backend.services.core import Actor, Lab
from backend.services.core.paging import WHOLE, Page, PageRequest
from backend.services.core.restore_hold import ON_HOLD
from backend.services.fleet import capacity, host_status, machine_records, machine_states
from backend.services.fleet.host_status import HealthWarning, Topic
from backend.services.fleet.machine_records import named
from backend.services.fleet.machine_rows import MachineSummary
from backend.store.tables import Machine, ReportedDisk, ReservedResources

_NOTHING = Resources(0, 0, 0)


class Processor(BaseModel):
    architecture: str
    vendor: str
    model: str
    flags: tuple[str, ...]
    level: int | None
    """The x86-64 level."""


class MachineView(BaseModel):
    name: str
    state: machine_states.MachineState
    detail: str
    """What it is preparing, or what is wrong. Only admins see this."""
    cpus: float
    memory_bytes: int
    disk_bytes: int
    free_cpus: float
    free_memory_bytes: int
    free_disk_bytes: int
    gpus: int
    free_gpus: int
    free_cards: list[str]
    """The UUIDs of the free GPUs."""
    unpromised_cpus: float
    """The CPUs that are free or only borrowed."""
    unpromised_memory_bytes: int
    """The memory that is free or only borrowed."""
    unpromised_gpus: int
    """The GPUs that are free or only borrowed."""
    labels: list[str]
    shares_cards: bool
    vms: Accelerator | None
    """Whether VMs use KVM or emulation. None if it runs no VMs."""
    vms_reason: str
    """Why it runs no VMs, or only emulated ones."""
    drained: str | None
    """The admin's reason for draining it, which may be empty. None if it is not drained."""
    retiring: bool
    held_cpus: float
    """The CPUs that an admin keeps for use outside Labyard."""
    held_memory_bytes: int
    """The memory that an admin keeps for use outside Labyard."""
    held_cards: tuple[str, ...]
    """The UUIDs of the GPUs that an admin keeps for use outside Labyard."""
    cards: list[Card]
    """Its GPUs. Only admins see which outside programs use one."""
    outside_cpus: float
    """The CPUs that programs outside Labyard use, such as a desktop."""
    outside_memory_bytes: int
    """The memory that programs outside Labyard use."""
    warnings: list[str]
    """Only admins see these."""
    processor: Processor | None
    versions: Versions
    self_test: SelfTestView | None
    """Only admins see it. None until the machine's agent has reported one."""
    seen_at: datetime | None
    """When its agent last reported."""

    @property
    def standing(self) -> machine_states.Standing:
        return machine_states.standing(self.state, self.drained, self.retiring)

    @property
    def on_vms(self) -> str:
        how = {"kvm": "runs VMs with KVM", "tcg": "emulates VMs, slowly", None: "runs no VMs"}
        return (
            f'Machine "{self.name}" '
            f"{how[self.vms]}{self.vms_reason and ', since '}{self.vms_reason}."
        )


class Trouble(BaseModel):
    machine: str
    topic: Topic
    text: str


class Troubles:
    def __init__(self, session: Session) -> None:
        found = select(ReportedDisk.machine_id).where(col(ReportedDisk.found).is_not(None))
        self._orphans = Counter(session.exec(found.filter_by(delete_asked_at=None)))

    def on(
        self, machine: Machine | MachineSummary, warnings: Iterable[HealthWarning]
    ) -> list[Trouble]:
        found = dict.fromkeys(warnings)
        if (count := self._orphans[machine.id]) and not machine.is_on_hold:
            text = f"The lab does not know {count} of its disks. See: labyard admin strays"
            found[HealthWarning("machine", text)] = None
        return [Trouble(machine=machine.name, topic=topic, text=text) for topic, text in found]


def listing(
    lab: Lab, actor: Actor, request: PageRequest = WHOLE, *conditions: Any
) -> Page[MachineView]:
    with lab.database.read() as session:
        page = machine_records.search(lab, session, request, *conditions)
        return page.with_items(views_of(lab, session, actor, page.items))


def bookable(lab: Lab, actor: Actor, request: PageRequest, with_gpus: bool) -> Page[MachineView]:
    """List the machines that have reported what they offer."""
    only_some = [machine_records.offers_gpus()] if with_gpus else []
    return listing(lab, actor, request, col(Machine.inventory).is_not(None), *only_some)


def show(lab: Lab, actor: Actor, name: str) -> MachineView:
    with lab.database.read() as session:
        return views_of(lab, session, actor, [named(session, name)])[0]


def views_of(
    lab: Lab, session: Session, actor: Actor, machines: Sequence[Machine]
) -> list[MachineView]:
    ids = [machine.id for machine in machines]
    fleet = Fleet(capacity.machines(lab, session, ids=ids), now := lab.now())
    free, unpromised = (
        fleet.calendar(way).free_during(now, now) for way in (Preemption.NOBODY, Preemption.AT_ONCE)
    )
    resources = {
        machine.id: (machine.offered, fleet.free_on(row, free), fleet.free_on(row, unpromised))
        for row, machine in enumerate(fleet.machines)
    }
    troubles = Troubles(session)
    return [_view(lab, actor, host, troubles, resources.get(host.id, ())) for host in machines]


def _view(
    lab: Lab, actor: Actor, machine: Machine, troubles: Troubles, resources: Sequence[Resources]
) -> MachineView:
    offered, free, unpromised = resources or [_NOTHING] * 3
    state, found = machine_states.state_of(lab, machine), machine.inventory
    if state != "online" or machine.drained is not None:
        free = unpromised = _NOTHING
    status = machine.surroundings or HostStatus()
    vms, held = status.vms or Vms(), machine.held_back or ReservedResources()
    hidden: dict[str, object] = {} if actor.is_admin else {"outsiders": ()}
    detail = f"{ON_HOLD} {machine.detail}".strip() if machine.is_on_hold else machine.detail
    warnings = troubles.on(machine, host_status.warnings_in(status)) if actor.is_admin else []
    return MachineView(
        name=machine.name,
        state=state,
        detail=detail if actor.is_admin and state != "offline" else "",
        cpus=offered.cpu_millis / 1000,
        memory_bytes=offered.memory_bytes,
        disk_bytes=offered.disk_bytes,
        free_cpus=free.cpu_millis / 1000,
        free_memory_bytes=free.memory_bytes,
        free_disk_bytes=free.disk_bytes,
        gpus=len(offered.cards),
        free_gpus=len(free.cards),
        free_cards=[gpu.uuid for gpu in free.cards],
        unpromised_cpus=unpromised.cpu_millis / 1000,
        unpromised_memory_bytes=unpromised.memory_bytes,
        unpromised_gpus=len(unpromised.cards),
        labels=machine.labels,
        shares_cards=machine.shares_cards,
        vms=vms.accelerator,
        vms_reason=vms.reason,
        drained=machine.drained,
        retiring=machine.is_retiring,
        held_cpus=held.cpu_millis / 1000,
        held_memory_bytes=held.memory_bytes,
        held_cards=held.cards,
        cards=[gpu.model_copy(update=hidden) for gpu in status.cards.found],
        outside_cpus=status.outside.cpu_millis / 1000,
        outside_memory_bytes=status.outside.memory_bytes,
        warnings=[warning.text for warning in warnings],
        processor=Processor(
            architecture=found.architecture,
            vendor=found.cpu_vendor,
            model=found.cpu_model,
            flags=found.cpu_flags,
            level=cpu_level(frozenset(found.cpu_flags)) or None,
        )
        if found
        else None,
        versions=status.versions,
        self_test=self_test_of(machine) if actor.is_admin else None,
        seen_at=machine.seen_at,
    )
