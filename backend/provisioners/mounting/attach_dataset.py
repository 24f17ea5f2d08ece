"""Mounts a dataset in a container or for a VM, running or not. Neither can change how."""

from collections.abc import Sequence
from typing import Any

from backend.provisioners.mounting import kernel, sources


def main(
    pid: int,
    target: str,
    location: str,
    options: Sequence[str],
    roots: Sequence[str],
    writable: bool,
    account: dict[str, Any],
) -> None:
    namespace = kernel.namespace_of(pid)
    folder = sources.open_source(location, options, roots, sources.Account(**account))
    limits = kernel.NO_SETUID | kernel.NO_DEVICES | (0 if writable else kernel.READ_ONLY)
    tree = kernel.detached_copy(folder, limits, with_submounts=True)
    kernel.enter(namespace)
    # The target lies in a read-only mount of ours, so nothing inside can have put a link there.
    kernel.attach(tree, kernel.place(target))
