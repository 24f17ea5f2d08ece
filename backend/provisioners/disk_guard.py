"""Notices when a disk in use is deleted or damaged, and rescues or repairs it."""

import os
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from backend.durable import flush
from backend.protocol.messages import DesiredStart
from backend.protocol.quantities import MIB, show_size
from backend.provisioners.atomic import write_atomic
from backend.provisioners.disks import DiskFolder
from backend.provisioners.host import Alarms, Drive
from backend.provisioners.interface import Progress, ProvisionError
from backend.provisioners.isolated import kernel
from backend.provisioners.programs import run

_WHAT_TO_DO = (
    "Copy your newest work to another place now, then stop the environment and start it again. "
    "Labyard will check the disk, and keep a copy before it repairs anything."
)
_SECONDS_TO_COPY = 24 * 3600
_IN_CLOSE_WRITE = 0x8
_INOTIFY_EVENT = struct.Struct("iIII")


class DiskGuard:
    def __init__(self, drive: Drive, alarms: Alarms) -> None:
        self._drive, self._alarms = drive, alarms
        self._lock = threading.RLock()
        self._writers = _OtherWriters()
        self._metadata: dict[str, str] = {}
        """A copy of each running disk's disk.json, in case all links to it are deleted."""

    def check(
        self, order: DesiredStart, disk: DiskFolder, progress: Progress, cancel: threading.Event
    ) -> None:
        """Check a disk before a start, repair it if need be, and grow it to the desired size."""
        # Replaying a journal writes to the file.
        self._drive.wait_for_space(order.id, lambda: -self._drive.spare_bytes(), progress, cancel)
        disk.finish_growth()
        if disk.is_smaller_than(order.spec.disk_bytes):
            disk.update(is_suspect=True)  # Only a disk that passes a full check may grow.
        self._ensure_sound(order, disk, progress, cancel)
        if disk.is_smaller_than(order.spec.disk_bytes):
            progress("Growing the disk")
            self._grow(order, disk)

    def _grow(self, order: DesiredStart, disk: DiskFolder) -> None:
        """A disk that cannot grow starts at its old size, so that its owner gets to their files."""
        disk.remove_backup_links()  # After a crash they would bring a replaced file back.
        try:
            disk.begin_growth(order.spec.disk_bytes, self._drive.spare_bytes())
        except (OSError, ProvisionError) as error:
            self._alarms.add(
                order,
                "disk-growth",
                "could not get its larger disk",
                "This environment's disk could not grow, and keeps its old size and all its files. "
                f"Labyard tries again at the next start. {error}",
                f"The disk is {disk.file}. {error}",
            )
        disk.finish_growth()

    def _ensure_sound(
        self, order: DesiredStart, disk: DiskFolder, progress: Progress, cancel: threading.Event
    ) -> None:
        """If the disk is damaged, copy it and then repair it."""
        progress("Checking the disk")
        if not disk.needs_repair():
            disk.update(is_suspect=None, damaged_copy=None)
            return
        copy = self._copy_of_damaged(order, disk, progress, cancel)
        progress("Repairing the disk")
        try:
            findings = disk.repair(order.spec.disk_bytes)
        except ProvisionError as error:
            text = "The disk is damaged, and Labyard could not repair it. An admin has been told."
            advice = f"An unchanged copy is at {copy}. {error}"
            self._alarms.add(order, "disk-repair", "has a disk that needs an admin", text, advice)
            raise ProvisionError(f"{text} {advice}") from None
        disk.update(is_suspect=None, damaged_copy=None)
        self._alarms.add(
            order,
            "disk-repair",
            "had its disk repaired",
            "This environment's disk was damaged, and Labyard has repaired it. Check your "
            f"important files, because some may be missing or changed. {findings} An admin has a "
            "copy of the disk from before the repair.".replace("  ", " "),
            f"A copy from before the repair is at {copy}. Delete it when it is no longer needed.",
        )

    def watch(self, order: DesiredStart, disk: DiskFolder) -> bool:
        """Check a running disk. Return False if all links to its file have been deleted."""
        with self._lock:
            self.restore_deleted(order, disk)
            if not disk.file.exists():
                self._report_deletion(order, disk, "Labyard stops the environment to rescue it.")
                return False
            with suppress(OSError):  # The drive may be full.
                disk.add_backup_links()
                self._metadata[order.disk_id] = disk.metadata_file.read_text()
            # The kernel, too, closes the file when the environment ends.
            if self._writers.have_written(disk.file) and disk.is_in_use():
                self._report_damage(order, disk, "another program on the machine wrote to it")
            elif (damage := disk.damage()) and disk.is_in_use():
                self._report_damage(order, disk, damage)
            return True

    @contextmanager
    def own_writes(self, disk: DiskFolder) -> Iterator[None]:
        """Ignore the agent's own writes to a running disk's file."""
        with self._lock:
            try:
                yield
            finally:
                self._writers.have_written(disk.file)

    def restore_deleted(self, order: DesiredStart, disk: DiskFolder) -> None:
        if disk.restore_from_backup_links():
            self._report_deletion(order, disk, "Labyard has put it back, and nothing is lost.")

    def rescue(self, order: DesiredStart, disk: DiskFolder, source: Path) -> None:
        """After a stop, copy a deleted disk from the device or mount that still holds it."""
        disk.folder.mkdir(parents=True, exist_ok=True)
        if not disk.metadata_file.exists() and order.disk_id in self._metadata:
            write_atomic(disk.metadata_file, self._metadata[order.disk_id])
        try:
            _copy(source, disk.file)
        except (OSError, ProvisionError) as error:
            self._drive.shortages[order.id] = self._drive.least_free
            self._alarms.add(
                order,
                "disk-rescue",
                "has a deleted disk that cannot be rescued yet",
                "This environment's disk was deleted, and Labyard cannot copy it yet. It keeps "
                "trying, and an admin has been told.",
                f"Do not restart the machine, or the disk is lost. Free some space. {error}",
            )
            raise

    def release(self, order: DesiredStart, disk: DiskFolder) -> None:
        """Stop watching a disk that is no longer in use."""
        disk.finish_growth()  # A stopped disk is moved and read as one file.
        with self._lock:
            self._writers.forget(disk.file)
            self.restore_deleted(order, disk)
            disk.remove_backup_links()
            self._metadata.pop(order.disk_id, None)
        self._drive.shortages.pop(order.id, None)

    def _copy_of_damaged(
        self, order: DesiredStart, disk: DiskFolder, progress: Progress, cancel: threading.Event
    ) -> Path:
        """Return a copy of the disk. After an unfinished repair, the earlier copy is kept."""
        # This is outside the disk's folder, which is deleted when the disk moves.
        copies = self._drive.folder / "damaged"
        if (name := disk.metadata.get("damaged_copy")) and (copies / name).exists():
            return copies / str(name)
        copy = copies / f"{order.disk_id}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}{disk.file.suffix}"

        def shortfall_bytes() -> int:
            return disk.stored_bytes - self._drive.spare_bytes()

        if (shortfall := shortfall_bytes()) > 0:
            self._alarms.add(
                order,
                "disk-copy",
                "has a damaged disk, and waits for space to repair it",
                "This environment's disk is damaged. Labyard keeps a copy before it repairs it, "
                "and the machine has no space for that copy. An admin has been told.",
                f"Free {show_size(-(-shortfall // MIB) * MIB)} in {self._drive.folder}.",
            )
        self._drive.wait_for_space(order.id, shortfall_bytes, progress, cancel)
        self._alarms.clear(order.id, "disk-copy")
        progress("Keeping a copy of the damaged disk")
        copies.mkdir(exist_ok=True)
        _copy(disk.file, copy)
        disk.update(is_suspect=True, damaged_copy=copy.name)
        return copy

    def _report_deletion(self, order: DesiredStart, disk: DiskFolder, outcome: str) -> None:
        self._alarms.add(
            order,
            "disk-deleted",
            "had its disk deleted on the machine",
            f"This environment's disk was deleted on the machine while it ran. {outcome}",
            f"Find out what deleted or replaced {disk.file}. To free space, use labyard delete.",
        )

    def _report_damage(self, order: DesiredStart, disk: DiskFolder, damage: str) -> None:
        self._alarms.add(
            order,
            "disk-damaged",
            "may have a damaged disk",
            f"This environment's disk may be damaged, because {damage}. {_WHAT_TO_DO}",
            f"The disk is {disk.file}. Check the machine's drive and its kernel log.",
        )
        with suppress(OSError):  # The drive may be full. The next check tries again.
            disk.update(is_suspect=True)


class _OtherWriters:
    """Sees programs close a file that they had opened for writing.

    The kernel caches a running disk, so it might not notice for days that the file has changed.
    """

    def __init__(self) -> None:
        self._inotify = kernel.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
        self._watches: dict[Path, int] = {}
        self._written: set[int] = set()

    def have_written(self, file: Path) -> bool:
        """Return whether the file was written since the last call for it."""
        if file not in self._watches:
            watch = kernel.call("inotify_add_watch", self._inotify, bytes(file), _IN_CLOSE_WRITE)
            self._watches[file] = watch
        with suppress(BlockingIOError):
            while events := os.read(self._inotify, 1 << 16):
                found = _INOTIFY_EVENT.iter_unpack(events)
                self._written |= {watch for watch, mask, *_ in found if mask & _IN_CLOSE_WRITE}
        was_written = self._watches[file] in self._written
        self._written.discard(self._watches[file])
        return was_written

    def forget(self, file: Path) -> None:
        if (watch := self._watches.pop(file, None)) is not None:
            with suppress(OSError):  # The watch has ended with the file.
                kernel.call("inotify_rm_watch", self._inotify, watch)


def _copy(source: Path, target: Path) -> None:
    """Make a sparse copy that shares no blocks with its source, and appears only when complete."""
    draft = target.with_name(f"{target.name}.unfinished")
    try:
        draft.touch(mode=0o600)
        run("cp", "--sparse=always", "--reflink=never", source, draft, timeout=_SECONDS_TO_COPY)
        flush(draft)
        draft.rename(target)
        flush(target.parent)
    finally:
        draft.unlink(missing_ok=True)
