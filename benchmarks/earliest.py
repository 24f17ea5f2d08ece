"""How long an earliest-start answer takes with many leases to come.

Each answer begins with the list of leases, as it does in the portal: nothing is kept between two.
"""

import argparse
import random
import statistics
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from backend.allocator.fleet import Fleet
from backend.allocator.gangs import Gang
from backend.allocator.model import Gpu, Lease, Machine, Request, Resources
from backend.allocator.offer import earliest
from backend.allocator.quota import Quota
from backend.protocol.quantities import GIB
from backend.protocol.spec import Spec
from benchmarks.deadline import deadline

NOW = datetime(2030, 1, 1, tzinfo=UTC)

_CARDS = 8
_ANSWERS = 30


def booked_lab(machines: int, leases: int, draw: random.Random) -> list[Machine]:
    """Each card is booked back to back, with gaps of up to an hour."""
    lab = []
    for number in range(machines):
        cards = tuple(Gpu(f"{number}-{n}", "A100", 40 * GIB) for n in range(_CARDS))
        free_from, held = dict.fromkeys(cards, NOW), []
        for turn in range(len(range(number, leases, machines))):
            card = cards[turn % _CARDS]
            start = free_from[card] + timedelta(minutes=draw.randrange(60))
            free_from[card] = start + timedelta(minutes=draw.randrange(30, 24 * 60))
            held.append(Lease(8000, 64 * GIB, start, free_from[card], cards=(card.uuid,)))
        offered = Resources(64_000, 512 * GIB, 1000 * GIB, cards)
        machine = Machine(str(number), str(number), offered, 1000 * GIB)
        lab.append(replace(machine, leases=tuple(held)))
    return lab


def milliseconds(lab: list[Machine], draw: random.Random) -> list[float]:
    times = []
    for _ in range(_ANSWERS):
        gpus = draw.choice([1, 2, 4, 8])
        spec = Spec(cpu_millis=gpus * 4000, memory_bytes=gpus * GIB, disk_bytes=GIB, gpus=gpus)
        request = Request(spec, NOW, NOW + timedelta(hours=draw.randrange(2, 48)))
        began = time.perf_counter()
        found = earliest(Fleet(lab, NOW), Gang((request,)), Quota())
        times.append((time.perf_counter() - began) * 1000)
        if not found or found <= NOW:
            raise SystemExit("The lab was not booked out, so this measures nothing.")
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--leases", type=int, default=10_000)
    parser.add_argument("--machines", type=int, nargs="+", default=[12, 100, 1213])
    asked = parser.parse_args()
    print(f"{asked.leases} leases, {_ANSWERS} answers each\nmachines  median  slowest")
    for machines in asked.machines:
        draw = random.Random(machines)
        times = milliseconds(booked_lab(machines, asked.leases, draw), draw)
        print(f"{machines:8} {statistics.median(times):4.0f} ms  {max(times):4.0f} ms")


if __name__ == "__main__":
    with deadline(10 * 60):
        main()
