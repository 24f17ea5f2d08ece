"""Finds where on a disk at rest the files of /scratch lie, or removes them."""

import fcntl
import os
import shutil
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path

from backend.provisioners.mounting import kernel

# Any folder will do in a namespace of our own, and every machine has this one.
POINT = "/sys/fs"
_FIEMAP, _AT_ONCE, _LAST, _UNWRITTEN = 0xC020660B, 256, 0x1, 0x800
_HEAD, _EXTENT = struct.Struct("QQIIII"), struct.Struct("QQQQQIIII")
_SMALLEST_WORTH_IT = 1 << 20
_FEATURES_AT, _NEEDS_RECOVERY = 1024 + 0x60, 0x4


def main(file: str, is_to_drop: bool) -> list[tuple[int, int]]:
    if not is_to_drop and was_cut_off(file):
        return []  # Its journal may yet give those blocks to other files.
    kernel.own_namespace()
    options = "loop,nodev,nosuid,noexec," + ("discard" if is_to_drop else "ro,noload")
    subprocess.run(["mount", "-t", "ext4", "-o", options, file, POINT], check=True)
    top = Path(POINT, "upper/scratch")
    if top.is_symlink() or not top.is_dir():
        return []
    if is_to_drop:
        shutil.rmtree(top)  # The next start makes a new one.
        return []
    files = (Path(folder, name) for folder, _, names in os.walk(top) for name in names)
    return sorted(span for one in files if _is_only_there(one) for span in _spans(one))


def was_cut_off(file: str) -> bool:
    with Path(file).open("rb") as opened:
        return bool(os.pread(opened.fileno(), 1, _FEATURES_AT)[0] & _NEEDS_RECOVERY)


def _is_only_there(file: Path) -> bool:
    facts = file.lstat()
    is_plain = not file.is_symlink() and file.is_file()
    return is_plain and facts.st_nlink == 1 and facts.st_size >= _SMALLEST_WORTH_IT


def _spans(file: Path) -> Iterator[tuple[int, int]]:
    position, flags = 0, 0
    with file.open("rb") as opened:
        while not flags & _LAST:
            asking = _HEAD.pack(position, 2**63 - position, 0, 0, _AT_ONCE, 0)
            answer = bytearray(asking + bytes(_EXTENT.size * _AT_ONCE))
            fcntl.ioctl(opened, _FIEMAP, answer)
            if not (count := _HEAD.unpack_from(answer)[3]):
                return
            extents = answer[_HEAD.size : _HEAD.size + count * _EXTENT.size]
            for logical, physical, length, _, _, flags, *_ in _EXTENT.iter_unpack(extents):
                position = logical + length
                if not flags & ~(_LAST | _UNWRITTEN):
                    yield physical, physical + length
