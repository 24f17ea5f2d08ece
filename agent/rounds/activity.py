"""Tells real use from keepalives and an editor's chatter, by its mean over some time."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from backend.protocol.cards import Cards
from backend.protocol.messages import StartOrder
from backend.protocol.quantities import KIB
from backend.protocol.usage import Activity
from backend.provisioners.interface import Care, ProvisionError, Work

# From these on it is use.
_CPUS = 0.1
_DISK_BYTES_A_SECOND = 100 * KIB
_NETWORK_BYTES_A_SECOND = 20 * KIB
_CARD_PERCENT = 5


@dataclass
class _Watch:
    work: Work
    read_at: float
    quiet_since: float
    was_active: bool = False
    has_used_a_card: bool = False


class ActivityWatch:
    def __init__(self, provisioner: Care, clock: Callable[[], float] = time.monotonic):
        self._provisioner, self._clock = provisioner, clock
        self._watches: dict[str, _Watch] = {}

    def look(
        self, running: Sequence[StartOrder], cards: Cards, seconds: float
    ) -> dict[str, Activity]:
        """A start is left out if any figure of it is missing, and its watch begins anew."""
        percents, watches = {card.uuid: card.use_percent for card in cards.found}, {}
        for order in running:
            used = [percents.get(uuid) for uuid in order.cards]
            if None not in used:
                is_busy = any((percent or 0) >= _CARD_PERCENT for percent in used)
                with suppress(ProvisionError):
                    watches[order.id] = self._advance(order, is_busy, seconds)
        self._watches = watches
        return {
            key: Activity(quiet_seconds=int(w.read_at - w.quiet_since), was_active=w.was_active)
            for key, w in watches.items()
        }

    def _advance(self, order: StartOrder, is_a_card_busy: bool, seconds: float) -> _Watch:
        now, watch = self._clock(), self._watches.get(order.id)
        if watch is None:
            return _Watch(self._provisioner.work(order), now, now)
        watch.has_used_a_card |= is_a_card_busy
        if now - watch.read_at < seconds:
            return watch
        work = self._provisioner.work(order)
        if watch.has_used_a_card or _is_use(order, watch.work, work, now - watch.read_at):
            return _Watch(work, now, now, was_active=True)
        return _Watch(work, now, watch.quiet_since, watch.was_active)


def _is_use(order: StartOrder, before: Work, after: Work, seconds: float) -> bool:
    cpus = min(_CPUS, order.spec.cpu_millis / 2000)
    return (
        after.cpu_seconds - before.cpu_seconds >= cpus * seconds
        or after.disk_bytes - before.disk_bytes >= _DISK_BYTES_A_SECOND * seconds
        or after.network_bytes - before.network_bytes >= _NETWORK_BYTES_A_SECOND * seconds
        or after.typed_at > before.typed_at
    )
