"""Pauses the environments that a full drive would harm, before it is full.

These are VMs, and containers on a file system that cannot reserve space. All other disks have their
space already.
"""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from backend.protocol.disk_space import DriveState
from backend.protocol.messages import StartOrder, Wanted
from backend.protocol.quantities import GIB, MIB, show_size
from backend.protocol.usage import Notice
from backend.provisioners.alarms import Alarms
from backend.provisioners.drive import Drive
from backend.provisioners.interface import Care, Exposure, ProvisionError
from backend.provisioners.waiting import in_thread

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LOOKS = 0.5
PAUSE_MARKS = Path("/run/labyard-paused")
"""Which starts are paused, for the next agent. The drive itself may be too full to say."""

_WARNING = Notice(
    topic="storage",
    text="The machine's drive is nearly full. If this environment keeps writing, Labyard will "
    "pause it until there is space again. Delete files that you do not need.",
)
_LENT_REASON = "It was stopped because the machine's drive was nearly full."
_TIMES_FOR_A_WARNING = 4
_LOOKS_AHEAD = 3
_LARGEST_CUSHION = GIB // 2


class StorageWatch:
    def __init__(self, provisioner: Care, drive: Drive, alarms: Alarms, marks: Path) -> None:
        self._provisioner, self._drive, self._alarms = provisioner, drive, alarms
        self._marks = marks
        self._written: dict[str, int] = {}
        self._growth: dict[str, int] = {}
        """What each start wrote in the last look, plus a fading part of the earlier ones."""
        self._resume_at_bytes = 2 * drive.least_free
        self._halted: set[str] = set()
        self.paused = {mark.name for mark in marks.glob("*")}
        self.warnings: dict[str, Notice] = {}

    def look(self, orders: Sequence[StartOrder]) -> DriveState:
        """`orders` are those that run, or are being stopped."""
        exposed = self._measure(orders)
        least, free = self._drive.least_free, self._drive.free_bytes()
        free -= sum(exposure.unwritten_bytes for _, exposure in exposed)
        growing = [order for order, _ in exposed if self._growth[order.id] > MIB]
        needed = least + _LOOKS_AHEAD * sum(self._growth[order.id] for order in growing)
        if free < least // 4:
            # Something else is filling the drive, so even one small write could be lost.
            self._pause([order for order, _ in exposed], needed)
            self._cushion.unlink(missing_ok=True)
        elif free < needed:
            # One that is being stopped may use the last gigabyte to save its work.
            self._pause([order for order in growing if order.wanted is Wanted.RUNNING], needed)
        elif free >= self._resume_at_bytes:
            self._resume(orders)
            if free >= _TIMES_FOR_A_WARNING * needed and not self._drive.can_reserve:
                self._keep_cushion()
        warned = {*self.warnings, *(order.id for order in growing)} & self._written.keys()
        is_low = free < _TIMES_FOR_A_WARNING * needed
        self.warnings = dict.fromkeys(warned - self.paused if is_low else (), _WARNING)
        return self._state(orders, free)

    def _measure(self, orders: Sequence[StartOrder]) -> list[tuple[StartOrder, Exposure]]:
        exposed, written, growth = [], {}, {}
        for order in orders:
            with suppress(ProvisionError):  # It has just ended.
                if exposure := self._provisioner.exposure(order):
                    exposed.append((order, exposure))
                    total = written[order.id] = exposure.stored_bytes + exposure.unwritten_bytes
                    added = max(0, total - self._written.get(order.id, total))
                    growth[order.id] = self._growth.get(order.id, 0) // 2 + added
        self._written, self._growth = written, growth
        self._halted &= written.keys()
        return exposed

    def _pause(self, orders: Sequence[StartOrder], needed: int) -> None:
        for order in orders:
            if order.loan:  # Its disk is deleted when it stops, which frees space.
                if order.id not in self._halted:
                    self._halted.add(order.id)
                    in_thread(partial(self._provisioner.halt, order, _LENT_REASON))
                continue
            self._marks.mkdir(exist_ok=True)
            (self._marks / order.id).touch()
            self.paused.add(order.id)
            self._resume_at_bytes = max(self._resume_at_bytes, needed + self._drive.least_free)
            if _has_worked(partial(self._provisioner.set_paused, order, True)):
                self._alarms.add(
                    order,
                    "paused",
                    "is paused because its machine's drive is full",
                    "This environment is paused, because the machine's drive is nearly full. Your "
                    "files and programs are kept, and it goes on by itself when there is space. "
                    "An admin has been told. You can also stop it, and start it again so that it "
                    "moves to another machine.",
                    f"Free some space in {self._drive.folder}.",
                )

    def _resume(self, orders: Sequence[StartOrder]) -> None:
        for order in orders:
            resuming = partial(self._provisioner.set_paused, order, False)
            if order.id in self.paused and _has_worked(resuming):
                (self._marks / order.id).unlink(missing_ok=True)
                self.paused.discard(order.id)
                self._alarms.clear(order.id, "paused")
                with suppress(ProvisionError):
                    self._provisioner.tell(order, "There is disk space again, so this goes on.")
        self._resume_at_bytes = 2 * self._drive.least_free

    def _state(self, orders: Sequence[StartOrder], free: int) -> DriveState:
        shortages, problem = list(filter(None, self._drive.shortages.copy().values())), ""
        if any(order.id in self.paused for order in orders):
            shortages.append(max(0, self._resume_at_bytes - free))
            problem = "Its drive is nearly full, so environments are paused."
        elif shortages:
            problem = "Environments wait for space on its drive."
        elif free < self._drive.least_free:
            problem = f"Its drive has less than {show_size(self._drive.least_free)} free."
        advice = f"{problem} Free some space in {self._drive.folder}." if problem else ""
        lacking = min(shortages, default=0)
        # Rounded, so that the machine is not reported anew for each block.
        return DriveState(lacking_bytes=-(-lacking // (64 * MIB)) * 64 * MIB, problem=advice)

    @property
    def _cushion(self) -> Path:
        """Deleted when the drive fills, so that what paused containers have accepted still fits."""
        return self._drive.folder / "cushion"

    def _keep_cushion(self) -> None:
        """A little with each look. The bytes are random, since the drive may compress."""
        size = min(self._drive.least_free // 2, _LARGEST_CUSHION)
        with suppress(OSError), self._cushion.open("ab", buffering=0) as file:
            if (missing := size - file.tell()) > 0:
                file.write(os.urandom(min(missing, 32 * MIB)))
                os.fsync(file.fileno())


def _has_worked(action: Callable[[], None]) -> bool:
    try:
        action()
    except ProvisionError as error:
        log.debug("An environment could not be paused or resumed: %s", error)
        return False
    return True
