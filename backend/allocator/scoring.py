"""Best fit: of the machines that can take a request, the one with the least left over."""

from collections.abc import Sequence

from backend.allocator.model import Machine, Request, Room


def best_fit(request: Request, fitting: Sequence[tuple[Machine, Room]]) -> tuple[Machine, Room]:
    spec = request.spec
    # One yardstick for all. Measured against its own size, a large machine that is a little
    # used would look tighter than a small one that is empty.
    most_cpu = max(machine.offered.cpu_millis for machine, _ in fitting)
    most_memory = max(machine.offered.memory_bytes for machine, _ in fitting)

    def left_over(candidate: tuple[Machine, Room]) -> tuple[int, int, float, str]:
        machine, room = candidate
        cpu = (room.cpu_millis - spec.cpu_millis) / most_cpu
        memory = (room.memory_bytes - spec.memory_bytes) / most_memory
        lacking = sum(not machine.serves.get(name) for name in request.datasets)
        # CPUs beside a free card are that card's: work that needs none goes elsewhere first.
        return lacking, len(room.cards) - spec.gpus, cpu + memory, machine.name

    return min(fitting, key=left_over)
