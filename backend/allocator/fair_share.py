"""How much of the lab someone has had, with the past fading."""

from datetime import datetime, timedelta
from math import log

from backend.allocator.calendar import CARDS, CPU, MEMORY
from backend.allocator.fleet import Fleet
from backend.allocator.model import Lease
from backend.protocol.spec import Spec


class Scales:
    def __init__(self, fleet: Fleet, half_life: timedelta) -> None:
        total = fleet.offered.sum(axis=0)
        self._totals = [max(1, int(n)) for n in (total[CPU], total[MEMORY], total[CARDS].sum())]
        self._now, self._half_life = fleet.now, half_life

    def share(self, held: Spec | Lease) -> float:
        """Of the lab, by whatever it takes most of."""
        amounts = held.cpu_millis, held.memory_bytes, held.gpu_millis
        return max(amount / total for amount, total in zip(amounts, self._totals, strict=True))

    def usage(self, held: Spec | Lease, start: datetime, end: datetime) -> float:
        """In seconds of the whole lab. Each counts half as much after every half-life."""
        old, new = (
            0.5 ** (max(timedelta(0), self._now - t) / self._half_life) for t in (start, end)
        )
        return float(
            self.share(held) * max(0, new - old) * self._half_life.total_seconds() / log(2)
        )
