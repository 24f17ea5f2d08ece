"""Finds the files that a command wrote on a disk at rest, and packs them if they are small."""

import base64
import io
import os
import stat
import zipfile
from typing import Any

from backend.provisioners.docker.apart.list_files import files, fingerprint
from backend.provisioners.docker.apart.mounted_disk import mount_alone
from backend.provisioners.docker.apart.scratch import was_cut_off

_MOST_FILES_PACKED = 1000
_BEST_COMPRESSION = 32


def main(file: str, before: dict[str, str], named: int, most_bytes: int) -> dict[str, Any] | None:
    """`before` is the result of `list_files`. None if the disk cannot tell."""
    if was_cut_off(file):
        return None
    os.chdir(mount_alone(file, "ro,noload") / "upper")
    found: dict[str, os.stat_result] = {}
    count = 0
    for path, facts in files():
        if path in before and before[path] == fingerprint(path, facts):
            continue
        if (count := count + 1) <= _MOST_FILES_PACKED:
            found[path] = facts
    archive = _packed(found, most_bytes) if 0 < count <= _MOST_FILES_PACKED else None
    return {"count": count, "examples": sorted(found)[:named], "archive": archive}


def _packed(found: dict[str, os.stat_result], most_bytes: int) -> str | None:
    is_plain = all(stat.S_ISREG(one.st_mode) and path.isprintable() for path, one in found.items())
    if not is_plain or sum(one.st_size for one in found.values()) > most_bytes * _BEST_COMPRESSION:
        return None
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in sorted(found):
            archive.write(f".{path}")
    return base64.b64encode(packed.getvalue()).decode() if packed.tell() <= most_bytes else None
