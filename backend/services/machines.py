"""What the lab has, and what is free."""

from datetime import datetime

from pydantic import BaseModel
from sqlmodel import select

from backend.allocator.calendar import free_room
from backend.allocator.model import Room
from backend.services import capacity
from backend.services.actors import Actor
from backend.services.lab import Lab
from backend.store.tables import Machine

_NOTHING = Room(0, 0, 0)


class Processor(BaseModel):
    architecture: str
    vendor: str
    model: str
    flags: tuple[str, ...]


class MachineView(BaseModel):
    name: str
    state: capacity.MachineState
    detail: str
    """What it is getting ready, or what is wrong. For admins alone."""
    cpus: float
    memory_bytes: int
    disk_bytes: int
    free_cpus: float
    free_memory_bytes: int
    free_disk_bytes: int
    processor: Processor | None
    seen_at: datetime | None


def listing(lab: Lab, actor: Actor) -> list[MachineView]:
    now = lab.now()
    with lab.database.read() as session:
        rooms = {
            machine.id: (machine.offered, free_room(machine, now, now, now))
            for machine in capacity.machines(lab, session)
        }
        return [
            _view(lab, actor, machine, *rooms.get(machine.id, (_NOTHING, _NOTHING)))
            for machine in session.exec(select(Machine).order_by(Machine.name))
        ]


def _view(lab: Lab, actor: Actor, machine: Machine, offered: Room, free: Room) -> MachineView:
    state, found = capacity.state_of(lab, machine), machine.inventory
    if state != "online":
        free = _NOTHING
    return MachineView(
        name=machine.name,
        state=state,
        detail=machine.detail if actor.is_admin and state != "offline" else "",
        cpus=offered.cpu_millis / 1000,
        memory_bytes=offered.memory_bytes,
        disk_bytes=offered.disk_bytes,
        free_cpus=free.cpu_millis / 1000,
        free_memory_bytes=free.memory_bytes,
        free_disk_bytes=free.disk_bytes,
        processor=Processor(
            architecture=found.architecture,
            vendor=found.cpu_vendor,
            model=found.cpu_model,
            flags=found.cpu_flags,
        )
        if found
        else None,
        seen_at=machine.seen_at,
    )
