"""Replays a log in the Standard Workload Format through the product's queue.

The log's processors are one machine's CPUs, and a job's requested time is its duration. It stops
when the log says, or at the end of that time. Nobody borrows, so nobody is displaced.
"""

import argparse
import gzip
import heapq
import statistics
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from backend.allocator import queue
from backend.allocator.calendar import tick
from backend.allocator.fleet import Fleet
from backend.allocator.gangs import Gang
from backend.allocator.model import Lease, Machine, Request, Resources
from backend.allocator.queue import FairShare
from backend.allocator.quota import Quota
from backend.protocol.spec import Spec
from backend.settings.environments import QueueSettings
from benchmarks.deadline import deadline

_BEGINNING = datetime(2000, 1, 1, tzinfo=UTC)
_HALF_LIFE = QueueSettings().half_life
# As is usual, so that a job of a second does not decide the mean slowdown.
_SHORTEST_COUNTED = 10


@dataclass(frozen=True, order=True)
class Job:
    number: int
    person: str
    asked_at: int
    cpus: int
    duration: int
    runs_for: int
    logged_wait: int


Running = dict[Job, int]
"""When each began."""
Policy = Callable[[int, Sequence[Job], Running], list[Job]]
"""From now, the waiting and the running to those that start."""


def read_log(file: Path) -> Iterator[Job]:
    with (gzip.open if file.suffix == ".gz" else open)(file, "rt", encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip() or line.lstrip().startswith(";"):
                continue
            try:
                _, asked_at, wait, ran, given, _, _, cpus, duration, _, _, person, *_ = (
                    int(float(word)) for word in line.split()
                )
            except ValueError:
                raise SystemExit(f"Line {number} of {file} is not a job of an SWF log.") from None
            cpus, duration = cpus if cpus > 0 else given, duration if duration > 0 else ran
            if cpus > 0 and ran > 0:
                yield Job(number, str(person), asked_at, cpus, duration, min(ran, duration), wait)


def first_come_first_served(cpus: int) -> Policy:
    def choose(now: int, waiting: Sequence[Job], running: Running) -> list[Job]:
        free, chosen = cpus - sum(job.cpus for job in running), []
        for job in waiting:
            if (free := free - job.cpus) < 0:
                break
            chosen.append(job)
        return chosen

    return choose


class Labyard:
    def __init__(self, cpus: int) -> None:
        self._offered = Resources(cpus * 1000, 1, 0)
        self._past: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
        self._aging_since: dict[str, datetime] = {}

    def __call__(self, second: int, waiting: Sequence[Job], running: Running) -> list[Job]:
        now, jobs = _at(second), {str(job.number): job for job in waiting}
        asking = [
            queue.Waiting(
                key,
                job.person,
                0,
                Gang((Request(_spec(job), now, _at(second + job.duration)),)),
                Quota(),
            )
            for key, job in jobs.items()
        ]
        for aging in queue.aging(asking):
            self._aging_since.setdefault(aging.id, now)
        free = self._offered.cpu_millis // 1000 - sum(job.cpus for job in running)
        if all(job.cpus > free for job in waiting):
            return []
        leases = tuple(
            Lease(job.cpus * 1000, 0, _at(began), _at(began + job.duration), in_use=True)
            for job, began in running.items()
        )
        fleet = Fleet([Machine("m", "m", self._offered, 0, leases)], now)
        ordered = queue.in_order(asking, self._aging_since, self._usage(fleet, waiting))
        turns = queue.turns(fleet, ordered, timedelta(0))
        chosen = [jobs[turn.waiting.id] for turn in turns if turn.is_due]
        for job in chosen:
            end = _at(second + job.runs_for)
            self._past[job.person].extend((job.cpus * 1000, 0, 0, tick(now), tick(end)))
        return chosen

    def _usage(self, fleet: Fleet, waiting: Sequence[Job]) -> FairShare:
        """From the same span of the past as the portal reads."""
        usage = FairShare(fleet, _HALF_LIFE)
        for person in {job.person for job in waiting}:
            past = self._past[person]
            while past and past[4] < tick(usage.oldest):
                del past[:5]
            usage.add(person, past)
        return usage


def replay(jobs: Sequence[Job], cpus: int, policy: Policy) -> dict[Job, int]:
    """Return each job's wait."""
    coming, waiting = deque(sorted(jobs, key=lambda job: job.asked_at)), list[Job]()
    running: Running = {}
    ends: list[tuple[int, Job]] = []
    waits = {}
    while coming or ends:
        now = min([*(end for end, _ in ends[:1]), *([coming[0].asked_at] if coming else [])])
        while ends and ends[0][0] <= now:
            del running[heapq.heappop(ends)[1]]
        while coming and coming[0].asked_at <= now:
            waiting.append(coming.popleft())
        for job in policy(now, waiting, running):
            waiting.remove(job)
            running[job], waits[job] = now, now - job.asked_at
            heapq.heappush(ends, (now + job.runs_for, job))
        if sum(job.cpus for job in running) > cpus:
            raise SystemExit(f"More than {cpus} CPUs are in use at second {now}.")
    if waiting:
        raise SystemExit(f"{len(waiting)} jobs never started.")
    return waits


def in_a_line(name: str, waits: dict[Job, int], cpus: int) -> str:
    hours = sorted(wait / 3600 for wait in waits.values())
    slowdown = statistics.fmean(
        max(1, (wait + job.runs_for) / max(job.runs_for, _SHORTEST_COUNTED))
        for job, wait in waits.items()
    )
    span = max(job.asked_at + wait + job.runs_for for job, wait in waits.items())
    span -= min(job.asked_at for job in waits)
    use = 100 * sum(job.cpus * job.runs_for for job in waits) / (cpus * span)
    figures = statistics.fmean(hours), statistics.median(hours), hours[len(hours) * 95 // 100]
    return f"{name:12}" + "".join(f"{one:10.2f}" for one in (*figures, hours[-1], slowdown, use))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="an .swf or .swf.gz file")
    parser.add_argument("--cpus", type=int, default=100, help="of the logged machine")
    asked = parser.parse_args()
    try:
        jobs = [job for job in read_log(asked.log) if job.cpus <= asked.cpus]
    except (OSError, EOFError, UnicodeError) as error:
        raise SystemExit(f"{asked.log} cannot be read: {error}") from None
    if not jobs:
        raise SystemExit(f"{asked.log} has no job that ran on {asked.cpus} CPUs or fewer.")
    print(f"{len(jobs)} jobs of {len({job.person for job in jobs})} people. Waits are in hours.")
    heads = ("mean", "median", "95%", "longest", "slowdown", "use %")
    print(" " * 12 + "".join(f"{head:>10}" for head in heads))
    print(in_a_line("as logged", {job: max(0, job.logged_wait) for job in jobs}, asked.cpus))
    policies = {"first come": first_come_first_served(asked.cpus)}
    policies["Labyard"] = Labyard(asked.cpus)
    for name, policy in policies.items():
        print(in_a_line(name, replay(jobs, asked.cpus, policy), asked.cpus), flush=True)


def _at(second: int) -> datetime:
    return _BEGINNING + timedelta(seconds=second)


def _spec(job: Job) -> Spec:
    return Spec(cpu_millis=job.cpus * 1000, memory_bytes=0, disk_bytes=0)


if __name__ == "__main__":
    with deadline(120 * 60):
        main()
