"""The lab as the allocator sees it. Free room is derived here, and is stored nowhere."""

from collections import defaultdict
from typing import Literal

from sqlmodel import Session, col, func, select

from backend.allocator import model
from backend.protocol.messages import Condition, Inventory, Surroundings
from backend.services.lab import Lab
from backend.store.tables import Dataset, Disk, Lease, Machine, Start

MachineState = Literal["online", "preparing", "broken", "offline"]

_UNAVAILABLE: dict[MachineState, str] = {
    "preparing": "is still getting ready",
    "broken": "needs an admin",
    "offline": "is offline",
}


def state_of(lab: Lab, machine: Machine) -> MachineState:
    if machine.seen_at is None or lab.now() - machine.seen_at > lab.settings.portal.offline_after:
        return "offline"
    match machine.condition:
        case Condition.READY:
            return "online"
        case Condition.PREPARING:
            return "preparing"
        case Condition.BROKEN:
            return "broken"


def machines(lab: Lab, session: Session) -> list[model.Machine]:
    """All machines that have told what they offer."""
    leases = _leases(session)
    disks = select(Disk.machine_id, func.sum(Disk.size_bytes)).where(col(Disk.deleted_at).is_(None))
    disk_bytes = dict(session.exec(disks.group_by(Disk.machine_id)).all())
    datasets = dict(session.exec(select(Dataset.id, Dataset.name)).all())
    return [
        _machine(
            lab,
            machine,
            machine.inventory,
            leases[machine.id],
            disk_bytes.get(machine.id, 0),
            datasets,
        )
        for machine in session.exec(select(Machine).order_by(Machine.name))
        if machine.inventory
    ]


def _machine(
    lab: Lab,
    machine: Machine,
    offer: Inventory,
    leases: list[model.Lease],
    disk_bytes: int,
    datasets: dict[str, str],
) -> model.Machine:
    found = machine.surroundings or Surroundings()
    cards = tuple(
        model.Card(c.uuid, c.model, c.memory_bytes, bool(c.parent), not (c.problem or c.outsiders))
        for c in found.cards.found
        if not c.is_split
    )
    return model.Machine(
        id=machine.id,
        name=machine.name,
        offered=model.Room(offer.cpu_millis, offer.memory_bytes, offer.disk_bytes, cards),
        kinds=offer.kinds,
        # Disks are sparse and may be promised more than there is, but each new one must fit.
        free_disk_bytes=max(0, min(offer.disk_bytes - disk_bytes, machine.free_disk_bytes)),
        leases=tuple(leases),
        unavailable=_UNAVAILABLE.get(state_of(lab, machine)),
        taken_from_outside=model.Room(
            found.outside.taken_cpu_millis, found.outside.taken_memory_bytes, 0
        ),
        serves={
            datasets[c.source_id]: not c.problem for c in found.checks if c.source_id in datasets
        },
        dead_mounts=tuple(c.location for c in found.checks if c.problem and not c.source_id),
    )


def _leases(session: Session) -> defaultdict[str, list[model.Lease]]:
    in_use = set(session.exec(select(Start.lease_id).where(col(Start.ended_at).is_(None))))
    by_machine = defaultdict(list)
    for lease in session.exec(select(Lease).where(col(Lease.released_at).is_(None))):
        by_machine[lease.machine_id].append(
            model.Lease(
                cpu_millis=lease.cpu_millis,
                memory_bytes=lease.memory_bytes,
                starts_at=lease.starts_at,
                guaranteed_until=lease.guaranteed_until,
                in_use=lease.id in in_use,
                cards=tuple(lease.cards),
            )
        )
    return by_machine
