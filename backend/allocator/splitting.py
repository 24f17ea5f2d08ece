"""What the lab could hold if every machine were up and empty."""

from dataclasses import replace

from backend.allocator import together
from backend.allocator.fleet import Fleet
from backend.allocator.model import Request, Room
from backend.allocator.together import Batch
from backend.protocol.amounts import LEAST_CPU, LEAST_MEMORY
from backend.protocol.clusters import MOST_MEMBERS
from backend.protocol.quantities import GIB
from backend.protocol.spec import Spec


def emptied(fleet: Fleet) -> Fleet:
    machines = (
        replace(
            one,
            offered=replace(
                one.offered, cards=tuple(replace(c, is_usable=True) for c in one.offered.cards)
            ),
            free_disk_bytes=one.offered.disk_bytes,
            unwritten_bytes=one.offered.disk_bytes,
            leases=(),
            unavailable=None,
            taken_from_outside=Room(0, 0, 0),
            serves={},
            dead_mounts=(),
        )
        for one in fleet.machines
    )
    return Fleet(machines, fleet.now)


def into_a_cluster(fleet: Fleet, request: Request) -> tuple[int, Spec] | None:
    """The fewest like members that have its CPUs, memory and cards between them."""
    spec, empty = request.spec, emptied(fleet)
    amounts = spec.cpu_millis, spec.memory_bytes
    if spec.kind == "vm" or request.disk_on or (empty.offered[:, :2].sum(axis=0) < amounts).any():
        return None
    for size in range(2, MOST_MEMBERS + 1):
        # Round figures, unless only the exact ones fit.
        for cpu_unit, memory_unit in ((1000, GIB), (LEAST_CPU, LEAST_MEMORY)):
            sizes = {
                "cpu_millis": _part(spec.cpu_millis, size, cpu_unit),
                "memory_bytes": _part(spec.memory_bytes, size, memory_unit),
                "gpus": _part(spec.gpus, size, 1),
            }
            member = replace(request, spec=spec.model_copy(update=sizes))
            if together.most_that_fit(empty, Batch((member,)), empty.offered) >= size:
                return size, member.spec
    return None


def _part(amount: int, parts: int, unit: int) -> int:
    return min(amount, -(-amount // (parts * unit)) * unit)
