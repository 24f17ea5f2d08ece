"""The copies that this machine is to fetch. Each is tried until it is there, or not wanted."""

import shutil
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future

from agent.moving.fetching import Fetch, draft_of
from agent.starts import sentence_for
from backend.protocol.moves import CopyOrder
from backend.protocol.spec import Kind
from backend.provisioners.interface import Cancelled, Depot, ProvisionError
from backend.provisioners.waiting import in_thread
from backend.settings import MachineSettings

_SECONDS_BETWEEN_STEPS = 0.5
_LONGEST_PAUSE = 60


class Arrival:
    def __init__(self, depot: Depot, settings: MachineSettings, wake: Callable[[], None]) -> None:
        self._depot, self._settings, self._wake = depot, settings, wake
        self._work: Future[None] | None = None
        self._order: CopyOrder | None = None
        self._told_at = self._retry_at = 0.0
        self._pause = 1.0
        self._trouble: tuple[float, str] | None = None
        """Since when it has got no further, and why."""
        self._furthest = 0
        self.cancel = threading.Event()
        self.is_done = False
        self.step = ""

    @property
    def is_busy(self) -> bool:
        return bool(self._work and not self._work.done())

    @property
    def failure(self) -> str:
        """For a start that waits for it, once that is of no more use."""
        patience = self._settings.move_timeout.total_seconds()
        if not self._trouble or self.is_busy or time.monotonic() - self._trouble[0] < patience:
            return ""
        return f"{self._trouble[1]} Its files are unchanged where they were."

    def advance(self, order: CopyOrder) -> None:
        if self._work and self._work.done():
            self._take_in(order, self._work.exception())
            self._work = None
        # Such as a new dock, after a restart of the old machine's agent.
        is_news = order != self._order
        if not (self.is_done or self._work) and (is_news or time.monotonic() >= self._retry_at):
            self._order = order
            self.step = self.step or f"Waiting for {order.source} to send its disk"
            least = self._settings.least_free_disk
            self._work = in_thread(
                Fetch(order, self._depot, least, self._progress, self.cancel).run
            )
            self._work.add_done_callback(lambda _: self._wake())

    def _take_in(self, order: CopyOrder, error: BaseException | None) -> None:
        self.is_done = error is None
        if error is None or isinstance(error, Cancelled):
            return
        if isinstance(error, OSError):
            error = ProvisionError(f"{error.strerror or error}.")
        mark = draft_of(self._depot, order.disk_id) / "arrived"
        reached = mark.stat().st_mtime_ns if mark.exists() else 0
        now, has_got_further = time.monotonic(), reached > self._furthest
        reason = str(error) if isinstance(error, ProvisionError) else sentence_for(error)
        sentence = f"Its disk could not be copied from {order.source}: {reason}"
        self._trouble = now if has_got_further or not self._trouble else self._trouble[0], sentence
        self._furthest, self._retry_at = reached, now + self._pause
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        if self._order and self._order.dock:
            self.step = f"{sentence} Trying again"

    def _progress(self, step: str) -> None:
        is_new = step.partition(":")[0] != self.step.partition(":")[0]
        if is_new or time.monotonic() - self._told_at > _SECONDS_BETWEEN_STEPS:
            self.step, self._told_at = step, time.monotonic()
            self._wake()


class Arrivals:
    def __init__(
        self, depots: Mapping[Kind, Depot], settings: MachineSettings, wake: Callable[[], None]
    ) -> None:
        self._depots, self._settings, self._wake = depots, settings, wake
        self._of: dict[str, Arrival] = {}

    def advance(self, orders: Sequence[CopyOrder]) -> None:
        ordered = {order.disk_id for order in orders}
        for disk_id in self._of.keys() - ordered:
            self._of[disk_id].cancel.set()
            if not self._of[disk_id].is_busy:
                del self._of[disk_id]
        for order in orders:
            new = Arrival(self._depots[order.kind], self._settings, self._wake)
            self._of.setdefault(order.disk_id, new).advance(order)

    def awaited(self, disk_id: str) -> Arrival | None:
        arrival = self._of.get(disk_id)
        return arrival if arrival and not arrival.is_done else None

    def discard(self, disk_id: str) -> None:
        """What has arrived of a disk that is to be deleted."""
        for depot in self._depots.values():
            if (draft := draft_of(depot, disk_id)).exists():
                shutil.rmtree(draft)
