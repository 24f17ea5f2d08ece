"""Finds where on a disk at rest the files of /scratch lie, or removes them."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from backend.provisioners.docker.apart import mounted_disk

_SMALLEST_WORTH_IT = 1 << 20
_FEATURES_AT, _NEEDS_RECOVERY = 1024 + 0x60, 0x4


def main(file: str, is_to_drop: bool) -> list[tuple[int, int]]:
    if not is_to_drop and was_cut_off(file):
        return []  # Its journal may yet give those blocks to other files.
    top = mounted_disk.mount_alone(file, "discard" if is_to_drop else "ro,noload") / "upper/scratch"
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
    for _, physical, length, flags in mounted_disk.extents_of(file):
        if not flags & ~mounted_disk.UNWRITTEN:
            yield physical, physical + length
