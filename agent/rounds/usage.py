"""What each running environment uses, and what its owner should be told."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from backend.protocol.messages import StartOrder
from backend.protocol.quantities import MIB, show_size
from backend.protocol.usage import Notice, Usage
from backend.provisioners.interface import Care, ProvisionError, Reading

_NEARLY_FULL = 0.9
_ROUND = 256 * MIB


@dataclass
class Meter:
    """Of one start."""

    reading: Reading
    read_at: float
    usage: Usage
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
        if (count := reading.killed_for_memory) > killed_before:
            what = "A program was" if count == 1 else f"{count} programs were"
            limit = show_size(order.spec.memory_bytes)
            text = f"{what} killed, since all together needed more than the {limit} of memory."
            # A new agent does not know when that was.
            at = datetime.now(UTC) if meter else None
            new.notices["memory"] = Notice(topic="memory", text=text, at=at)
        new.notices = {topic: notice for topic, notice in new.notices.items() if topic == "memory"}
        new.notices |= {notice.topic: notice for notice in _disk_notices(order, reading)}
        return new


def _disk_notices(order: StartOrder, reading: Reading) -> Iterator[Notice]:
    size = show_size(order.spec.disk_bytes)
    if reading.unbacked_bytes:
        usable = show_size((order.spec.disk_bytes - reading.unbacked_bytes) // _ROUND * _ROUND)
        yield Notice(
            topic="disk-limit",
            text=f"The machine has little free disk space, so for now this environment can use "
            f"about {usable} of its {size} disk. df shows the rest as used. It gets more as its "
            "files grow, if the machine has space then.",
        )
    if reading.disk_bytes > _NEARLY_FULL * (reading.disk_bytes + reading.free_disk_bytes):
        yield Notice(topic="disk", text=f"The disk of {size} is over 90% full.")
    if reading.free_inodes < (1 - _NEARLY_FULL) * reading.inodes:
        yield Notice(
            topic="inodes",
            text=f"The disk has used over 90% of its {reading.inodes:,} inodes, so it can hold "
            "only a few more files. Delete folders with many small files, such as old conda "
            "environments. To find them, run: du --inodes -x -d 3 / | sort -n | tail",
        )
