"""Sends the output and outcome of commands to the portal, and fetches their input."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from agent.portal import Portal, PortalError
from agent.tasks import PeriodicTask
from backend.protocol.commands import Output
from backend.protocol.messages import DesiredStart
from backend.provisioners.docker.monitor import ContainerMonitor
from backend.provisioners.interface import ProvisionError

# Past a log's size limit, this also limits how often its chunks reach the database.
_INTERVAL_SECONDS = 0.3
_INPUT_POLL_SECONDS = 1


@dataclass
class _Progress:
    offset: int = 0
    """The log offset that the portal expects next. It ignores the bytes that it has already."""
    has_reported: bool = False
    has_sent_folder: bool = False
    ask_for_input_at: float = 0


class LogShipper:
    def __init__(self, containers: ContainerMonitor, portal: Portal) -> None:
        self._containers, self._portal = containers, portal
        self._progress: dict[str, _Progress] = {}
        self._flushing: set[str] = set()
        self.starts: Sequence[DesiredStart] = ()
        self.task = PeriodicTask(self._ship_new_output, None, _INTERVAL_SECONDS)

    def flush_log(self, order: DesiredStart) -> None:
        """Send the rest of a stopped start's log and its outcome. Only then has the start ended."""
        if not order.command:
            return
        command, progress = self._containers.command_of(order), _Progress()
        command.wait_for_log()
        self._flushing.add(order.id)
        try:
            while command.has_begun and self._send_output(order, progress):
                pass
            last = Output(start_id=order.id, has_begun=command.has_begun, outcome=command.outcome())
            self._portal.output(last)
        except PortalError as error:
            raise ProvisionError(
                f"The command's log has not reached the portal yet. {error}"
            ) from error
        finally:
            self._flushing.discard(order.id)

    def _ship_new_output(self) -> None:
        """Send one chunk for each command, so that a flood of output delays no other command."""
        begun = [order for order in self.starts if self._containers.command_of(order).has_begun]
        begun = [order for order in begun if order.id not in self._flushing]
        self._progress = {order.id: self._progress.get(order.id) or _Progress() for order in begun}
        for order in begun:
            command, progress = self._containers.command_of(order), self._progress[order.id]
            with suppress(ProvisionError, FileNotFoundError):  # The container has just ended.
                self._containers.ensure_log_writer(order)
            with suppress(PortalError, FileNotFoundError):
                if self._send_output(order, progress) and command.is_backlog(progress.offset):
                    self.task.wake()
            # If the machine's drive is full, the next iteration tries again.
            with suppress(PortalError, OSError):
                if self._fetch_input(order, progress):
                    self.task.wake()

    def _send_output(self, order: DesiredStart, progress: _Progress) -> bool:
        """Return whether the portal has accepted a chunk."""
        command = self._containers.command_of(order)
        chunk = command.output(progress.offset)
        # Read this after the chunk, so that no output reaches the portal before the folder does.
        folder = None if progress.has_sent_folder else command.working_folder()
        if progress.has_reported and not (chunk.data or folder):
            return False
        sent = Output(start_id=order.id, folder=folder, **(chunk._asdict() if chunk.data else {}))
        received = self._portal.output(sent).offset
        progress.has_reported = True
        progress.has_sent_folder |= folder is not None
        if received == chunk.offset + len(chunk.data):
            command.discard_output_before(received)
        has_advanced, progress.offset = received > progress.offset, received
        return has_advanced

    def _fetch_input(self, order: DesiredStart, progress: _Progress) -> bool:
        """Return whether any input arrived."""
        command = self._containers.command_of(order)
        if (offset := command.input_offset()) is None:
            return False
        if time.monotonic() < progress.ask_for_input_at:
            return False
        command.add_input(chunk := self._portal.input(order.id, offset))
        if not chunk.data:
            progress.ask_for_input_at = time.monotonic() + _INPUT_POLL_SECONDS
        return bool(chunk.data)
