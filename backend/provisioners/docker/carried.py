"""What the agent asks of the commands that containers carry."""

from collections.abc import Callable
from pathlib import Path

from backend.protocol.commands import Outcome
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
        assert order.command
        return Command(order.command, self._start_folder(order.id) / "command")

    def has_begun(self, order: StartOrder) -> bool:
        """Also for an order that carries none."""
        return bool(order.command) and self.of(order).has_begun

    def keep_log(self, order: StartOrder) -> None:
        self.of(order).keep_log(self._container(order).pid)

    def output(self, order: StartOrder, offset: int) -> tuple[int, bytes]:
        return self.of(order).output(offset)

    def wait_for_its_log(self, order: StartOrder) -> None:
        self.of(order).wait_for_its_log()

    def outcome(self, order: StartOrder) -> Outcome:
        return self.of(order).outcome(self._disks[order.disk_id])
