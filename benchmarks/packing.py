"""How much of a cluster's GPUs the allocator gives out, beside its peers. See docs/packing.md."""

import argparse
import csv
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random
from statistics import fmean, median
from time import perf_counter

from backend.allocator import place
from backend.allocator.fleet import Fleet
from backend.allocator.holds import Preemption
from backend.allocator.model import Gpu, Machine, Request, Resources
from backend.protocol.spec import WHOLE_GPU, Hardware, Spec
from benchmarks import mixes, openb, peers
from benchmarks.deadline import deadline
from benchmarks.openb import Node, Pod, TraceError

_MIB = 2**20
_NOW = datetime(2030, 1, 1, tzinfo=UTC)
# The trace does not give the cards' memory, and no pod asks for any.
_CARD_MEMORY = 16 * 2**30


class Labyard:
    """The product's allocator, driven as the portal drives it but with one Fleet throughout."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.fleet = Fleet(map(_machine, nodes), _NOW)
        self.seconds: list[float] = []

    def place(self, pod: Pod) -> peers.Where | None:
        request = _request(pod)
        began = perf_counter()
        found = place.place(self.fleet, request)
        self.seconds.append(perf_counter() - began)
        if not found:
            return None
        self.fleet.hold(found.machine.id, found.lease)
        self.fleet.demand.learn(request.spec)
        cards = [int(uuid.rpartition("/")[2]) for uuid in found.lease.cards]
        return self.fleet.rows[found.machine.id], cards

    def time_anew(self, pod: Pod) -> tuple[float, float]:
        """Seconds to build a Fleet from the machines and their leases, and then to decide once."""
        began = perf_counter()
        fleet = Fleet(self.fleet.machines, _NOW, demand=self.fleet.demand)
        fleet.calendar(Preemption.NOBODY)
        built = perf_counter()
        place.place(fleet, _request(pod))
        return built - began, perf_counter() - built


Policy = Labyard | peers.FirstFit
_POLICIES: dict[str, Callable[[Sequence[Node], Sequence[Pod]], Policy]] = {
    "labyard": lambda nodes, _: Labyard(nodes),
    "first-fit": lambda nodes, _: peers.FirstFit(nodes),
    "best-fit": lambda nodes, _: peers.BestFit(nodes),
    "fgd": peers.Fgd,
}


@dataclass(frozen=True)
class Run:
    """In percent of all GPUs."""

    allocated: float
    at_first_refusal: float


def _machine(node: Node) -> Machine:
    cards = tuple(Gpu(f"{node.name}/{n}", node.model, _CARD_MEMORY) for n in range(node.gpus))
    room = Resources(node.cpu_millis, node.memory_mib * _MIB, 0, cards)
    return Machine(node.name, node.name, room, 0, shares_cards=True)


def _request(pod: Pod) -> Request:
    spec = Spec(
        cpu_millis=pod.cpu_millis,
        memory_bytes=pod.memory_mib * _MIB,
        disk_bytes=0,
        gpus=pod.gpus,
        card_millis=pod.card_millis,
        hardware=Hardware(gpu_models=pod.models),
    )
    return Request(spec, _NOW, _NOW + timedelta(days=1))


def write_placements(nodes: Sequence[Node], pods: Sequence[Pod], path: Path) -> None:
    policy = Labyard(nodes)
    try:
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(("pod", "node", "cards"))
            for pod in pods:
                where = policy.place(pod)
                node, cards = (nodes[where[0]].name, sorted(where[1])) if where else ("", [])
                writer.writerow((pod.name, node, "|".join(map(str, cards))))
    except OSError as error:
        raise TraceError(f"Cannot write {path}: {error.strerror}.") from error


def run(policy: Policy, pods: Sequence[Pod], capacity: int) -> Run:
    allocated, at_refusals = 0.0, []
    for pod in pods:
        if policy.place(pod):
            allocated += 100 * pod.gpu_millis / capacity
        else:
            at_refusals.append(allocated)
    return Run(allocated, min(at_refusals, default=allocated))


def compare(
    nodes: Sequence[Node], pods: Sequence[Pod], names: Sequence[str], seeds: range, size: int | None
) -> None:
    """Under one seed, every policy gets the same machines and the same arrivals."""
    if not any(pod.gpus for pod in pods) or not any(node.gpus for node in nodes):
        raise TraceError("The comparison needs nodes with GPUs, and pods that ask for them.")
    if size and size > len(nodes):
        raise TraceError(f"--machines is {size}, but there are only {len(nodes)} nodes.")
    print(f"{size or len(nodes)} machines, seeds {seeds[0]} to {seeds[-1]}; % of GPUs allocated")
    print(f"{'policy':10}{'mean':>8}{'worst':>8}{'best':>8}   at first refusal: mean   worst")
    seconds, anew = [], []
    for name in names:
        runs = []
        for seed in seeds:
            random = Random(seed)
            sample = _draw(nodes, size, random) if size else nodes
            capacity = sum(node.gpus for node in sample) * WHOLE_GPU
            policy = _POLICIES[name](sample, pods)
            runs.append(run(policy, mixes.arrivals(pods, capacity, random), capacity))
            if isinstance(policy, Labyard):
                seconds += policy.seconds
                # On full machines, only a request this small still has a choice to be scored.
                anew.append(policy.time_anew(Pod("small", 1, 1, 0, WHOLE_GPU)))
        ends, firsts = [one.allocated for one in runs], [one.at_first_refusal for one in runs]
        print(
            f"{name:10}{fmean(ends):8.2f}{min(ends):8.2f}{max(ends):8.2f}"
            f"{fmean(firsts):25.2f}{min(firsts):8.2f}",
            flush=True,
        )
    if seconds:
        building, deciding = (1000 * median(times) for times in zip(*anew, strict=True))
        print(f"Median decision with a kept Fleet: {1000 * median(seconds):.2f} ms.")
        print(f"A full Fleet anew: {building:.1f} ms to build, {deciding:.1f} ms to first decide.")


def _draw(nodes: Sequence[Node], size: int, random: Random) -> list[Node]:
    while True:
        sample = random.sample(nodes, size)
        if any(node.gpus for node in sample):
            return sample


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up, not {text!r}")
    return int(text)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.packing", description=__doc__)
    add = parser.add_argument
    add("--nodes", type=Path, required=True, metavar="CSV")
    add("--pods", type=Path, required=True, metavar="CSV")
    add("--placements", type=Path, metavar="OUT", help="only place the pods, in file order")
    add("--seeds", type=_positive, default=10, metavar="N", help="how many (default: 10)")
    add("--first-seed", type=int, default=0, metavar="N")
    add("--machines", type=_positive, metavar="N", help="draw so many nodes for each seed")
    add("--policies", nargs="+", choices=_POLICIES, default=list(_POLICIES))
    add("--mix", metavar="PART=PERCENT", help="resample by cpu, gpushare, multigpu or gpuspec")
    asked = parser.parse_args(arguments)
    comparing = ("seeds", "first_seed", "machines", "policies", "mix")
    if asked.placements and any(
        getattr(asked, one) != parser.get_default(one) for one in comparing
    ):
        sys.exit("--placements goes with --nodes and --pods only.")
    try:
        nodes, pods = openb.read_nodes(asked.nodes), openb.read_pods(asked.pods)
        if asked.placements:
            write_placements(nodes, pods, asked.placements)
        else:
            seeds = range(asked.first_seed, asked.first_seed + asked.seeds)
            pods = mixes.remix(pods, asked.mix) if asked.mix else pods
            compare(nodes, pods, asked.policies, seeds, asked.machines)
    except TraceError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    with deadline(120 * 60):
        main()
