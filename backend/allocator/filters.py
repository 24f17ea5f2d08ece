"""One small filter for each concern. Each says what is short, never just "no"."""

from backend.allocator.model import Machine, Request, Room, Shortfall


def runs_the_kind(request: Request, machine: Machine, room: Room) -> Shortfall | None:
    return None if request.spec.kind in machine.kinds else Shortfall("kind")


def enough_gpus(request: Request, machine: Machine, room: Room) -> Shortfall | None:
    # No inventory lists cards, so no machine offers any.
    return Shortfall("gpus", needed=request.spec.gpus) if request.spec.gpus else None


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


_FILTERS = (runs_the_kind, enough_gpus, enough_cpus, enough_memory, enough_disk)


def shortfalls(request: Request, machine: Machine, room: Room) -> tuple[Shortfall, ...]:
    found = (check(request, machine, room) for check in _FILTERS)
    return tuple(shortfall for shortfall in found if shortfall)
