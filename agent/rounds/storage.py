"""Keeps the machine's file system from filling up.

Each disk's size is enforced, but disks are sparse and may be promised more than there is. If the
file system filled up under them, all of them would be damaged.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial

from agent.rounds.usage import Meter
from backend.protocol.messages import StartOrder
from backend.protocol.quantities import MIB
from backend.protocol.usage import Notice
from backend.provisioners.interface import Care
from backend.provisioners.waiting import in_thread

log = logging.getLogger(__name__)

_WARNING = Notice(
    topic="storage",
    text="The machine's own disk is nearly full. If this environment's files keep growing, it will "
    "be stopped, and they will be kept.",
)
_REASON = (
    "It was stopped since the machine's own disk was almost full, and its files grew fastest. They "
    "are kept. Remove some, or ask an admin for room."
)
_TIMES_FOR_A_WARNING = 4


class StorageWatch:
    def __init__(self, provisioner: Care, free_bytes: Callable[[], int], least: int) -> None:
        self._provisioner = provisioner
        self._free_bytes = free_bytes
        self._least = least
        self._warned: set[str] = set()
        self._halt: Future[None] | None = None

    def look(self, orders: Sequence[StartOrder], meters: Mapping[str, Meter]) -> dict[str, Notice]:
        free = self._free_bytes()
        growing = [one for one in orders if one.id in meters and meters[one.id].growth > MIB]
        if self._halt and self._halt.done():
            if error := self._halt.exception():
                log.warning("It could not be stopped: %s", error)
            # What was read before it had stopped must not count against the next.
            self._halt, growing = None, []
        # Room for what is written while a stop takes its time.
        if free >= _TIMES_FOR_A_WARNING * (least := self._least + _lately(growing, meters)):
            self._warned.clear()
            return {}
        warned = [one for one in growing if one.id in self._warned]
        if free < least and warned and not self._halt:
            worst = max(warned, key=lambda one: (bool(one.loan), meters[one.id].growth))
            log.warning("The disk is almost full. Stopping %s/%s.", worst.owner.name, worst.name)
            self._halt = in_thread(partial(self._provisioner.halt, worst, _REASON))
        self._warned = (self._warned & meters.keys()) | {one.id for one in growing}
        return dict.fromkeys(self._warned, _WARNING)


def _lately(growing: Sequence[StartOrder], meters: Mapping[str, Meter]) -> int:
    return sum(meters[one.id].growth for one in growing)
