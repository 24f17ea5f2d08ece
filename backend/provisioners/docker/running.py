"""What can be asked of a running container. Nothing in it is trusted, or waited for."""

import os
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import docker

from backend.provisioners import cgroups
from backend.provisioners.docker import kit
from backend.provisioners.docker.disks import Disk
from backend.provisioners.interface import Reading

# Opening one fails once the cgroup has forgotten it, while the node itself stays.
_OPEN_EACH_CARD = """
for card in /dev/nvidia[0-9c]* /dev/nvidia-uvm; do [ ! -c $card ] || true <$card || exit 3; done
"""


@dataclass(frozen=True)
class Running:
    id: str
    pid: int
    """Of its first process."""

    def is_alive(self) -> bool:
        """Also where another process has that number by now."""
        return holds(self.id, self.pid)

    def read(self, disk: Disk) -> Reading:
        counts, room = cgroups.counts_of(self.pid), os.statvfs(f"/proc/{self.pid}/root")
        return Reading(
            cpu_seconds=counts.cpu_seconds,
            memory_bytes=counts.memory_bytes,
            killed_for_memory=counts.killed_for_memory,
            disk_bytes=(room.f_blocks - room.f_bfree) * room.f_frsize,
            free_disk_bytes=room.f_bavail * room.f_frsize,
            stored_bytes=disk.file.stat().st_blocks * 512,
        )

    def has_its_cards(self, api: docker.APIClient) -> bool:
        check = api.exec_create(self.id, [f"{kit.INSIDE}/bin/sh", "-c", _OPEN_EACH_CARD])["Id"]
        api.exec_start(check)
        return bool(api.exec_inspect(check)["ExitCode"] != 3)

    def tell(self, text: str) -> None:
        # /dev and /dev/pts are mounts, which root inside can neither move nor put links into.
        for terminal in Path(f"/proc/{self.pid}/root/dev/pts").glob("[0-9]*"):
            with suppress(OSError):
                opened = os.open(
                    terminal, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY | os.O_NOFOLLOW
                )
                try:
                    if stat.S_ISCHR(os.fstat(opened).st_mode):
                        os.write(opened, f"\r\nlabyard: {text}\r\n".encode())
                finally:
                    os.close(opened)


def holds(container_id: str, pid: int) -> bool:
    try:
        return container_id in Path(f"/proc/{pid}/cgroup").read_text()
    except OSError:
        return False
