"""Grows the ext4 file system of a stopped disk, so that a crash at any point loses nothing.

resize2fs has no journal, so it runs on a sparse copy of the disk's metadata. Once that copy is
checked and stored, its blocks are written into the disk. That last step can be repeated.
"""

import os
from pathlib import Path

from backend.durable import flush
from backend.protocol.quantities import MIB
from backend.provisioners.docker import ext4
from backend.provisioners.interface import ProvisionError
from backend.provisioners.programs import run
from backend.provisioners.sparse_files import data_ranges

_SECONDS = 24 * 3600
# The copy's holes are not written into the disk, so resize2fs must not zero a block with a hole.
_NO_HOLES = {"UNIX_IO_NOZEROOUT": "1", "RESIZE2FS_FORCE_LAZY_ITABLE_INIT": "1"}


def prepare(file: Path, size: int, spare_bytes: int) -> None:
    """Store the grown copy of a sound disk. The disk itself is only read."""
    draft, superblock = file.with_suffix(".growing"), ext4.Superblock.of(file)
    # Beyond that size resize2fs moves the data of files, so the copy must have those too.
    with_data = size > superblock.largest_size_without_moves
    needed_bytes = 2 * (superblock.file_bytes if with_data else superblock.metadata_bytes)
    if needed_bytes > spare_bytes:
        raise ProvisionError("The machine does not have enough free disk space.")
    try:
        draft.unlink(missing_ok=True)
        draft.touch(mode=0o600)
        run("e2image", "-ra" if with_data else "-r", file, draft, timeout=_SECONDS)
        if with_data:  # resize2fs fails if it outgrows the reserved blocks, but needs none.
            run("tune2fs", "-O", "^resize_inode", draft, timeout=_SECONDS)
            ext4.repair(draft)
        os.truncate(draft, size)
        run("resize2fs", "-f", draft, f"{size // 1024}K", timeout=_SECONDS, variables=_NO_HOLES)
        if not ext4.is_sound(draft):
            raise ProvisionError("resize2fs has left errors in its copy of the disk.")
        os.truncate(draft, size)  # resize2fs cuts off a last block group that is too small.
        flush(draft)
        draft.rename(file if with_data else file.with_suffix(".grown"))
        flush(file.parent)
    finally:
        draft.unlink(missing_ok=True)


def finish(file: Path) -> None:
    """Write a stored copy into the disk, if there is one. Until then nothing may use the disk."""
    file.with_suffix(".growing").unlink(missing_ok=True)
    if not (grown := file.with_suffix(".grown")).exists():
        return
    with grown.open("rb") as source, file.open("r+b") as disk:
        disk.truncate(grown.stat().st_size)
        for span in data_ranges(source.fileno()):
            disk.seek(span.start)
            for offset in span[::MIB]:
                disk.write(os.pread(source.fileno(), min(MIB, span.stop - offset), offset))
        disk.flush()
        os.fsync(disk.fileno())
    grown.unlink()
    flush(file.parent)  # If a power cut brought the copy back, it would undo later writes.
