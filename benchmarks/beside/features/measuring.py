"""Times a feature at a usual size and at ten times that."""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import httpx

from benchmarks.beside.bench import URL, Bench, Person
from benchmarks.deadline import step
from benchmarks.turns import seconds

Ways = Iterator[tuple[str, Callable[[], object]]]
"""A feature prepares its input, and then yields each way to use it."""
Feature = tuple[str, int, Callable[[int], Ways]]
"""A title with a place for the size, the usual size, and the feature."""

_numbers = itertools.count()


class Features:
    """Some features, and one person's interfaces to use them through."""

    def __init__(self, lab: Bench, person: Person) -> None:
        self._lab, self._person = lab, person
        self._client, self._command = person.client, person.command
        self._pages = lab.browser(person)
        headers = {"Authorization": f"Bearer {person.token}"}
        self._api = httpx.Client(base_url=f"{URL}/api/v1", headers=headers, trust_env=False)

    def all(self) -> list[Feature]:
        raise NotImplementedError

    def measure(self, rounds: int) -> None:
        print(f"Median of {rounds}, in seconds. The last column is the portal's added memory.")
        with self._api:
            for feature in self.all():
                self._measure(*feature, rounds)
        self._pages.close()

    def _measure(self, title: str, size: int, feature: Callable[[int], Ways], rounds: int) -> None:
        times, portal = defaultdict(list), self._lab.lab.hub.portal.process
        for amount in (size, 10 * size):
            Path(f"/proc/{portal.pid}/clear_refs").write_text("5")  # This resets its peak.
            before = portal.memory_info().rss
            for way, work in feature(amount):
                with step(f"{title.format(amount)}, {way}"):
                    times[way].append(median(seconds(work) for _ in range(rounds)))
        status = Path(f"/proc/{portal.pid}/status").read_text()
        added = int(status.partition("VmHWM:")[2].split()[0]) * 1024 - before
        print(f"{title.format(f'{size:,} and {10 * size:,}'):72}{added / 1e6:+6.0f} MB")
        for way, (small, large) in times.items():
            print(f"  {way:44}{small:8.3f}{large:8.3f}{large / small:6.1f} times", flush=True)


def new_name() -> str:
    return f"n{next(_numbers)}"


def get(http: httpx.Client, path: str) -> None:
    with http.stream("GET", path) as response:
        deque(response.raise_for_status().iter_raw(1 << 20), 0)
