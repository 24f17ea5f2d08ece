"""What each running environment uses, and what its owner should be told."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from backend.protocol.messages import StartOrder
from backend.protocol.quantities import show_size
from backend.protocol.usage import Notice, Usage
from backend.provisioners.interface import Care, ProvisionError, Reading

_NEARLY_FULL = 0.9


@dataclass
class Meter:
    """Of one start."""

    reading: Reading
    read_at: float
    usage: Usage
    growth: int = 0
    """Of its disk on the machine, lately."""
    notices: dict[str, Notice] = field(default_factory=dict)

    @property
    def taken(self) -> Usage:
        """As the machine feels it."""
        return self.usage.model_copy(update={"memory_bytes": self.reading.held_memory_bytes})


class Meters:
    def __init__(self, provisioner: Care) -> None:
        self._provisioner = provisioner
        self.of: dict[str, Meter] = {}

    def read(self, orders: Sequence[StartOrder]) -> None:
        meters = {order.id: self.of[order.id] for order in orders if order.id in self.of}
        for order in orders:
            with suppress(ProvisionError):  # It has just ended.
                meters[order.id] = self._read(order, meters.get(order.id))
        self.of = meters

    def _read(self, order: StartOrder, meter: Meter | None) -> Meter:
        reading, now = self._provisioner.read(order), time.monotonic()
        millis, killed_before = 0, meter.reading.killed_for_memory if meter else 0
        if meter and now - meter.read_at < 1:
            return meter  # Too short a time says little of the CPU.
        if meter:
            millis = round(
                1000 * (reading.cpu_seconds - meter.reading.cpu_seconds) / (now - meter.read_at)
            )
        usage = Usage(
            cpu_millis=millis, memory_bytes=reading.memory_bytes, disk_bytes=reading.disk_bytes
        )
        new = Meter(reading, now, usage, notices=dict(meter.notices) if meter else {})
        if meter:
            new.growth = meter.growth // 2 + max(
                0, reading.stored_bytes - meter.reading.stored_bytes
            )
        if (count := reading.killed_for_memory) > killed_before:
            what = "A program was" if count == 1 else f"{count} programs were"
            limit = show_size(order.spec.memory_bytes)
            text = f"{what} killed, since all together needed more than the {limit} of memory."
            # A new agent does not know when that was.
            at = datetime.now(UTC) if meter else None
            new.notices["memory"] = Notice(topic="memory", text=text, at=at)
        new.notices.pop("disk", None)
        if reading.disk_bytes > _NEARLY_FULL * (reading.disk_bytes + reading.free_disk_bytes):
            text = f"The disk of {show_size(order.spec.disk_bytes)} is over 90% full."
            new.notices["disk"] = Notice(topic="disk", text=text)
        return new
