"""Finds out whether a source answers, and whether root inside would be safe with it."""

import os
import stat
from collections.abc import Sequence

from backend.protocol import locations
from backend.provisioners.mounting import kernel, sources

_NOBODY = (65534, 2**32 - 2)


def main(location: str, options: Sequence[str], roots: Sequence[str]) -> list[str]:
    """Return the dangers."""
    try:
        folder = sources.open_source(location, options, roots, None)
        # Unlike stat, this is never answered from a cache.
        flags = os.fstatvfs(folder).f_flag
        facts = os.fstat(folder)
    except OSError as error:
        if error.errno in sources.DENIED:
            return []  # It answers, and keeps root out.
        raise
    if flags & os.ST_RDONLY:
        return []
    dangers = []
    if not locations.parts(location)[0] and not flags & os.ST_NOSUID:
        dangers.append(
            "is mounted without nosuid, so a setuid program that root inside leaves there works "
            "for whoever can log in to the machine. Mount it with nosuid"
        )
    is_open_to_all = facts.st_mode & stat.S_IWOTH or facts.st_uid in _NOBODY
    is_nfs = kernel.mount_of(folder).kind.startswith("nfs")
    # The server answers this itself, and nothing is written.
    if is_nfs and not is_open_to_all and os.access(f"/proc/self/fd/{folder}", os.W_OK):
        dangers.append(
            "is exported without root squash, so root inside is root on it. Export it with "
            "root_squash"
        )
    return dangers
