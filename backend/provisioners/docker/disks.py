"""Containers' disks, and their transfer. Each is one ext4 file with all changes to a base image.

A disk is mounted only inside its container (see `handover`), so the host has no mount to leak.
"""

import fcntl
import os
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from backend.protocol.quantities import MIB
from backend.provisioners.disks import DiskFolder, Disks
from backend.provisioners.docker import ext4, growth
from backend.provisioners.docker.bases import Bases
from backend.provisioners.docker.isolated import disk_maintenance
from backend.provisioners.docker.isolated.mounted_disk import SPARE_INODES
from backend.provisioners.docker.unpacking import KEEP_ATTRIBUTES
from backend.provisioners.interface import Blocks, ProvisionError, explain_errors
from backend.provisioners.isolation import run_isolated
from backend.provisioners.programs import last_lines

_LOOP_SET_STATUS, _LOOP_GET_STATUS, _STATUS_BYTES = 0x4C04, 0x4C05, 232
_FLAGS_AT, _AUTOCLEAR = 52, 0x4
_SECONDS_FOR_LOST_FILES = 600

# Loop devices by disk id. Running disks are checked often, and searching all devices is slow.
_last_seen_at: dict[str, Path] = {}
_SECONDS_FOR_SCRATCH = 3600


class Disk(DiskFolder):
    @property
    def file(self) -> Path:
        return self.folder / "changes.ext4"

    @property
    def unbacked_bytes(self) -> int:
        """The size of the part that is blocked off, because the machine has no space for it."""
        return int(self.metadata.get("unbacked_bytes", 0))

    @property
    def loop_device(self) -> Path | None:
        # The kernel gives the path as seen from a namespace that may be gone. Its end is enough.
        ending = os.fsencode(f"/{self.folder.name}/{self.file.name}")
        for backing_file in _backing_files(_last_seen_at.get(self.folder.name)):
            with suppress(OSError):  # The device has just been detached.
                if backing_file.read_bytes().strip().removesuffix(b" (deleted)").endswith(ending):
                    _last_seen_at[self.folder.name] = backing_file
                    return Path("/dev", backing_file.parts[-3])
        _last_seen_at.pop(self.folder.name, None)
        return None

    def create(self, size: int, base_id: str) -> None:
        with self._draft(base_id, has_spare_inodes=True) as draft:
            ext4.create(draft.file, size)

    def is_in_use(self) -> bool:
        return self.loop_device is not None

    def damage(self) -> str:
        if device := self.loop_device:
            # A failed write of a file's data is only a warning to ext4.
            counts = (
                Path("/sys/fs/ext4", device.name, f"{kind}_count") for kind in ("errors", "warning")
            )
            with suppress(FileNotFoundError):
                if any(int(count.read_text()) for count in counts):
                    return "its file system has reported errors"
        superblock = ext4.Superblock.of(self.file)
        if superblock.has_errors or not superblock.is_valid:
            return "its file system has reported errors"
        if self.file.stat().st_size < superblock.size_bytes:
            return "its file on the machine was cut short"
        return ""

    def needs_repair(self) -> bool:
        self.wait_until_detached()
        if self.damage() or (self.is_suspect and not ext4.is_sound(self.file)):
            return True
        return not ext4.recover(self.file)

    def repair(self, size: int) -> str:
        if self.file.stat().st_size < size:
            os.truncate(self.file, size)
        ext4.repair(self.file)
        count = run_isolated(
            disk_maintenance.expose_lost_files, _SECONDS_FOR_LOST_FILES, file=self.file
        )
        self.wait_until_detached()
        return "Files that lost their names are in /lost+found." if count else ""

    def is_smaller_than(self, size: int) -> bool:
        superblock = ext4.Superblock.of(self.file)
        # A repair may have made the file longer, without the file system in it.
        is_short = superblock.size_bytes < size - ext4.LARGEST_UNUSED_END
        return is_short or self.file.stat().st_size < size // 1024 * 1024

    def begin_growth(self, size: int, spare_bytes: int) -> None:
        growth.prepare(self.file, size, spare_bytes)

    def finish_growth(self) -> None:
        growth.finish(self.file)

    def ensure_free_inodes(self) -> None:
        """Add inodes if a mount would lack them. A disk reserves some from its first start on."""
        has_no_spares = not self.metadata.get("has_spare_inodes")
        if has_no_spares and ext4.Superblock.of(self.file).free_inodes < 2 * SPARE_INODES:
            ext4.add_inodes(self.file)

    def keep_attached(self, is_kept: bool) -> None:
        """Keep the loop device attached, so that a deleted file outlives its container."""
        if not (device := self.loop_device):
            return
        with suppress(OSError), device.open("rb") as loop:  # It may have just been detached.
            status = bytearray(fcntl.ioctl(loop, _LOOP_GET_STATUS, bytes(_STATUS_BYTES)))
            [flags] = struct.unpack_from("I", status, _FLAGS_AT)
            if bool(flags & _AUTOCLEAR) == is_kept:
                struct.pack_into("I", status, _FLAGS_AT, flags ^ _AUTOCLEAR)
                fcntl.ioctl(loop, _LOOP_SET_STATUS, status)

    def wait_until_detached(self, seconds: float = 120, except_loop_device: bool = False) -> None:
        """Wait for the kernel to release the file, after the container and its writes end."""
        deadline = time.monotonic() + seconds
        while device := self.loop_device:
            if except_loop_device and _is_unmounted(device):
                return
            if time.monotonic() > deadline:
                raise ProvisionError("The disk is still in use on the machine.")
            time.sleep(0.02)


def _backing_files(first: Path | None) -> Iterator[Path]:
    if first:
        yield first
    yield from Path("/sys/block").glob("loop*/loop/backing_file")


def _is_unmounted(device: Path) -> bool:
    try:
        os.close(os.open(device, os.O_RDONLY | os.O_EXCL))
    except OSError:
        return False
    return True


class ContainerTransfer:
    def __init__(self, disks: Disks[Disk], bases: Bases) -> None:
        self._disks, self._bases = disks, bases

    def file_of(self, disk_id: str) -> Path:
        return self._disks[disk_id].file

    def base_metadata(self, base_id: str) -> dict[str, Any]:
        return self._bases.get(base_id).metadata

    def base_blocks(self, base_id: str) -> Blocks:
        tar = ["tar", "--create", "--sparse", *KEEP_ATTRIBUTES, "."]
        root = self._bases.get(base_id).root
        with tempfile.TemporaryFile("w+", errors="replace") as errors:
            with subprocess.Popen(tar, cwd=root, stdout=subprocess.PIPE, stderr=errors) as process:
                assert process.stdout
                while block := process.stdout.read(4 * MIB):
                    yield block
            if process.returncode:
                errors.seek(0)
                raise ProvisionError(f"Its image cannot be read: {last_lines(errors.read())}")

    def store_base(self, base_id: str, metadata: dict[str, Any], blocks: Blocks) -> None:
        self._bases.receive(base_id, metadata, blocks)

    def scratch_in(self, file: Path) -> list[range]:
        with suppress(ProvisionError):  # The files are then copied, and removed on arrival.
            spans = run_isolated(disk_maintenance.find_scratch, _SECONDS_FOR_SCRATCH, file=file)
            return [range(*span) for span in spans]
        return []

    def drop_scratch(self, file: Path) -> None:
        if (disk := Disk(file.parent)).needs_repair():
            raise ProvisionError("The disk is damaged. Start it where it is, to have it repaired.")
        with explain_errors("/scratch could not be emptied: ", end="."):
            run_isolated(disk_maintenance.drop_scratch, _SECONDS_FOR_SCRATCH, file=file)
        disk.wait_until_detached()
