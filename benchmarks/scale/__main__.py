import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.deadline import deadline
from benchmarks.scale import folder, visits
from benchmarks.scale.running import running
from benchmarks.turns import p95, spread

_SECONDS_AT_REST = 20
_ALL_OF_MEMBERS, _ALL_OF_ADMINS = "all of the members'", "all of the admins'"
_AT_REST, _MEMORY = "the portal at rest, % of a core", "the portal's memory, MB"


def main() -> None:
    parser = argparse.ArgumentParser(description="A large lab, beside one a tenth of its size.")
    parser.add_argument("--machines", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder for the labs, which take long to make")
    parser.add_argument("--apart", action="store_true", help="a second portal serves the agents")
    arguments = parser.parse_args()
    if arguments.machines < 200:
        parser.error("--machines must be at least 200.")
    sizes = arguments.machines, arguments.machines // 10
    rounds: dict[int, list[dict[str, float]]] = {size: [] for size in sizes}
    with tempfile.TemporaryDirectory() as passing:
        labs = {size: Path(arguments.keep or passing, f"lab{size}") for size in sizes}
        for size, lab in labs.items():
            if not (lab / folder.MACHINES_FILE).exists():
                folder.make(lab, size)
        for number in range(arguments.rounds):
            for size in reversed(sizes) if number % 2 else sizes:
                rounds[size].append(_one_round(labs[size], arguments.apart))
    print(
        f"p95 in ms, median of {arguments.rounds} rounds, with {sizes[0]} and {sizes[1]} machines"
    )
    for name in rounds[sizes[0]][0]:
        large, small = ([one[name] for one in rounds[size]] for size in sizes)
        ratios = [a / b for a, b in zip(large, small, strict=True)]
        print(f"  {name:50}{median(large):6.0f}{median(small):6.0f}   ratio {spread(ratios)}")


def _one_round(lab: Path, apart: bool) -> dict[str, float]:
    times = defaultdict(list)
    with running(lab, apart) as it:
        # A first visit compiles each template and query.
        list(visits.timed(it.members[:1], visits.OF_MEMBERS))
        list(visits.timed([it.admin], visits.OF_ADMINS))
        for portal in it.portals:
            portal.cpu_percent()
        time.sleep(_SECONDS_AT_REST)
        at_rest = sum(one.cpu_percent() for one in it.portals)
        for together, who, requests in (
            (_ALL_OF_MEMBERS, it.members * 2, visits.OF_MEMBERS),
            (_ALL_OF_ADMINS, [it.admin] * len(it.members), visits.OF_ADMINS),
        ):
            for name, milliseconds in visits.timed(who, requests):
                times[together].append(milliseconds)
                times[name].append(milliseconds)
        memory = max(one.memory_info().rss for one in it.portals) / 1e6
    return {name: p95(its) for name, its in times.items()} | {_AT_REST: at_rest, _MEMORY: memory}


with deadline(60 * 60):
    main()
