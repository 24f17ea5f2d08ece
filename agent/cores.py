"""A lease holds an amount of CPU. This picks the cores."""

import math
from collections.abc import Iterable, Sequence


def pick(
    cpu_millis: int, offered: Sequence[int], taken: Iterable[tuple[int, Sequence[int]]]
) -> tuple[int, ...]:
    """The least loaded cores. `taken` is each other environment's amount and its cores."""
    load = dict.fromkeys(offered, 0.0)
    for millis, cores in taken:
        for core in load.keys() & cores:
            load[core] += millis / len(cores)

    def preference(core: int) -> tuple[bool, float, int]:
        # Fractions share a core while they fit on it, which leaves whole cores for whole CPUs.
        fits = load[core] + min(cpu_millis, 1000) <= 1000
        return not fits, -load[core] if fits else load[core], core

    return tuple(sorted(sorted(load, key=preference)[: math.ceil(cpu_millis / 1000)]))
