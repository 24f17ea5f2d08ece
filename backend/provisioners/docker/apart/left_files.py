"""Finds what has been written on a disk at rest since a time, and packs it if it is little."""

import base64
import io
import os
import stat
import subprocess
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from backend.provisioners.docker.apart.scratch import POINT, was_cut_off
from backend.provisioners.mounting import kernel

_TEMPORARY = {"/tmp", "/var/tmp", "/run", "/var/cache", "/var/lib/labyard"}
_CACHES = {".cache", "__pycache__", ".nv", ".triton", ".vscode-server"}
_OF_A_VISIT = {".bash_history", ".lesshst", ".sudo_as_admin_successful", ".Xauthority"}
_MOST_FILES_PACKED = 1000
_BEST_COMPRESSION = 32


def main(file: str, since: int, named: int, most_bytes: int) -> dict[str, Any] | None:
    """`since` is in nanoseconds. None if the disk cannot tell."""
    if was_cut_off(file):
        return None
    kernel.own_namespace()
    options = "loop,nodev,nosuid,noexec,ro,noload"
    subprocess.run(["mount", "-t", "ext4", "-o", options, file, POINT], check=True)
    os.chdir(Path(POINT, "upper"))
    found: dict[str, os.stat_result] = {}
    count = 0
    for path, facts in _written("", since):
        if (count := count + 1) <= _MOST_FILES_PACKED:
            found[path] = facts
    archive = _packed(found, most_bytes) if 0 < count <= _MOST_FILES_PACKED else None
    return {"count": count, "examples": sorted(found)[:named], "archive": archive}


def _written(top: str, since: int) -> Iterator[tuple[str, os.stat_result]]:
    """It follows no link. A file's time of change is one that no program can set."""
    folders = [top]
    while folders:
        folder = folders.pop()
        with os.scandir(f".{folder}") as entries:
            for entry in entries:
                path, facts = f"{folder}/{entry.name}", entry.stat(follow_symlinks=False)
                is_a_file = stat.S_ISREG(facts.st_mode) or stat.S_ISLNK(facts.st_mode)
                if stat.S_ISDIR(facts.st_mode):
                    if path not in _TEMPORARY and entry.name not in _CACHES:
                        folders.append(path)
                elif is_a_file and facts.st_ctime_ns >= since and entry.name not in _OF_A_VISIT:
                    yield path, facts


def _packed(found: dict[str, os.stat_result], most_bytes: int) -> str | None:
    is_plain = all(stat.S_ISREG(one.st_mode) and path.isprintable() for path, one in found.items())
    if not is_plain or sum(one.st_size for one in found.values()) > most_bytes * _BEST_COMPRESSION:
        return None
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in sorted(found):
            archive.write(f".{path}")
    return base64.b64encode(packed.getvalue()).decode() if packed.tell() <= most_bytes else None
