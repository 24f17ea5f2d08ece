"""Lists the files on a running container's disk with their fingerprints, before its command runs.

Comparing contents is the only safe way to tell later what the command wrote. File times depend on
the machine's clock.
"""

import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from backend.provisioners.docker.apart.mounted_disk import mount_alone

_TEMPORARY = {"/tmp", "/var/tmp", "/run", "/var/cache", "/var/lib/labyard"}
_CACHES = {".cache", "__pycache__", ".nv", ".triton", ".vscode-server"}
_OF_A_VISIT = {".bash_history", ".lesshst", ".sudo_as_admin_successful", ".Xauthority"}


def main(file: str) -> dict[str, str]:
    os.chdir(mount_alone(file) / "upper")
    return {path: fingerprint(path, facts) for path, facts in files()}


def files() -> Iterator[tuple[str, os.stat_result]]:
    """The files and links below the current folder, without temporary ones. Follows no link."""
    folders = [""]
    while folders:
        folder = folders.pop()
        with os.scandir(f".{folder}") as entries:
            for entry in entries:
                path, facts = f"{folder}/{entry.name}", entry.stat(follow_symlinks=False)
                is_a_file = stat.S_ISREG(facts.st_mode) or stat.S_ISLNK(facts.st_mode)
                if stat.S_ISDIR(facts.st_mode):
                    if path not in _TEMPORARY and entry.name not in _CACHES:
                        folders.append(path)
                elif is_a_file and entry.name not in _OF_A_VISIT:
                    yield path, facts


def fingerprint(path: str, facts: os.stat_result) -> str:
    if stat.S_ISLNK(facts.st_mode):
        return f"link to {Path(f'.{path}').readlink()}"
    with os.fdopen(os.open(f".{path}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
