"""What the agent asks of the commands that containers carry."""

from collections.abc import Callable
from pathlib import Path

from backend.protocol.messages import StartOrder
from backend.provisioners.disks import Disks
from backend.provisioners.docker.command import Command
from backend.provisioners.docker.disks import Disk
from backend.provisioners.docker.running import Running


class ContainerCommands:
    """Each order that is given here carries a command."""

    def __init__(
        self,
        start_folder: Callable[[str], Path],
        disks: Disks[Disk],
        container: Callable[[StartOrder], Running],
    ) -> None:
        self._start_folder, self._disks, self._container = start_folder, disks, container

    def of(self, order: StartOrder) -> Command:
        return Command(order, self._start_folder(order.id) / "command", self._disks[order.disk_id])

    def has_begun(self, order: StartOrder) -> bool:
        """Also for an order that carries none."""
        return bool(order.command) and self.of(order).has_begun

    def keep_log(self, order: StartOrder) -> None:
        self.of(order).keep_log(self._container(order).pid)
