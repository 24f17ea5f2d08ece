"""One small filter for each concern. Each says what is short, never just "no"."""

from backend.allocator.cards import suitable
from backend.allocator.model import Machine, Request, Room, Shortfall
from backend.protocol.locations import is_within


def runs_the_kind(request: Request, machine: Machine, room: Room) -> Shortfall | None:
    return None if request.spec.kind in machine.kinds else Shortfall("kind")


def enough_gpus(request: Request, machine: Machine, room: Room) -> Shortfall | None:
    spec = request.spec
    if not spec.gpus or (free := len(suitable(spec, room.cards))) >= spec.gpus:
        return None
    if spec.gpu_memory_bytes and room.cards and not free:
        largest = max(card.memory_bytes for card in room.cards)
        if not suitable(spec.model_copy(update={"gpus": 1}), room.cards):
            return Shortfall("gpu_memory", needed=spec.gpu_memory_bytes, free=largest)
    return Shortfall("gpus", needed=spec.gpus, free=free)


def serves_the_datasets(request: Request, machine: Machine, room: Room) -> Shortfall | None:
    down = [name for name in request.spec.datasets or () if machine.serves.get(name) is False]
    return Shortfall("datasets", name=down[0]) if down else None


def serves_the_home(request: Request, machine: Machine, room: Room) -> Shortfall | None:
    if request.home and is_within(request.home, machine.dead_mounts):
        return Shortfall("home")
    return None


def enough_cpus(request: Request, machine: Machine, room: Room) -> Shortfall | None:
    if room.cpu_millis < request.spec.cpu_millis:
        return Shortfall("cpus", needed=request.spec.cpu_millis, free=room.cpu_millis)
    return None


def enough_memory(request: Request, machine: Machine, room: Room) -> Shortfall | None:
    if room.memory_bytes < request.spec.memory_bytes:
        return Shortfall("memory", needed=request.spec.memory_bytes, free=room.memory_bytes)
    return None


def enough_disk(request: Request, machine: Machine, room: Room) -> Shortfall | None:
    if request.disk_on != machine.id and room.disk_bytes < request.spec.disk_bytes:
        return Shortfall("disk", needed=request.spec.disk_bytes, free=room.disk_bytes)
    return None


_FILTERS = (
    *(runs_the_kind, enough_gpus, enough_cpus, enough_memory, enough_disk),
    *(serves_the_datasets, serves_the_home),
)


def shortfalls(request: Request, machine: Machine, room: Room) -> tuple[Shortfall, ...]:
    found = (check(request, machine, room) for check in _FILTERS)
    return tuple(shortfall for shortfall in found if shortfall)
