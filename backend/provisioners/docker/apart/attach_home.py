"""Mounts a person's lab home in a container whose first process still waits.

Root makes and changes nothing in the home. What has to be done there is done as the person.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from backend.provisioners.docker.apart.handover import make_mount_point
from backend.provisioners.mounting import kernel, sources

# Two environments that ran VS Code's server from one folder would break each other's.
_OWN_TO_EACH = ".vscode-server"
_KEPT_IN = "/var/lib/labyard/vscode-server"


def main(pid: int, home: str, account: dict[str, Any]) -> str:
    """Return why the machine has no such home of theirs, or nothing once it is mounted."""
    person, namespace = sources.Account(**account), kernel.namespace_of(pid)
    try:
        tree = sources.copy_of_home(home, person)
    except sources.Absent as reason:
        return str(reason)
    kernel.enter(namespace)
    make_mount_point(Path(home), is_folder=True)
    kernel.attach(tree, kernel.place(home))
    # A home that is full, or has a link of that name, works without.
    with suppress(OSError):
        _give_own_folder(tree, person)
    return ""


def _give_own_folder(home: int, person: sources.Account) -> None:
    with person.acting():
        with suppress(FileExistsError):
            os.mkdir(_OWN_TO_EACH, 0o700, dir_fd=home)
        target = kernel.place(_OWN_TO_EACH, os.O_DIRECTORY | os.O_NOFOLLOW, home)
    make_mount_point(Path(_KEPT_IN), is_folder=True)
    os.chown(_KEPT_IN, person.uid, person.gid)
    kernel.attach(kernel.detached_copy(kernel.place(_KEPT_IN)), target)
