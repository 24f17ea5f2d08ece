"""Carries commands' output and outcomes to the portal, and their input from it."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from agent.portal import Portal, PortalError
from agent.rounds.round import Round
from backend.protocol.commands import Output
from backend.protocol.messages import StartOrder
from backend.provisioners.docker.carried import ContainerCommands
from backend.provisioners.interface import ProvisionError

# Past a log's limit, this is also the pace at which its pieces reach the database.
_SECONDS_BETWEEN_ROUNDS = 0.3
_SECONDS_BETWEEN_ASKS_FOR_INPUT = 1


@dataclass
class _Progress:
    offset: int | None = None
    """Where the portal needs the log to go on, once it has said so."""
    has_sent_folder: bool = False
    ask_for_input_at: float = 0


class Courier:
    def __init__(self, commands: ContainerCommands, portal: Portal) -> None:
        self._commands, self._portal = commands, portal
        self._progress: dict[str, _Progress] = {}
        self._handing_in: set[str] = set()
        self.starts: Sequence[StartOrder] = ()
        self.round = Round(self._carry_what_is_new, None, _SECONDS_BETWEEN_ROUNDS)

    def hand_in(self, order: StartOrder) -> None:
        """Send the rest of a stopped start's log, then its outcome. Only then has it ended."""
        if not order.command:
            return
        command, progress = self._commands.of(order), _Progress()
        command.wait_for_its_log()
        self._handing_in.add(order.id)
        try:
            while command.has_begun and self._send_output(order, progress):
                pass
            last = Output(start_id=order.id, has_begun=command.has_begun, outcome=command.outcome())
            self._portal.output(last)
        except PortalError as error:
            raise ProvisionError(f"Its log has yet to reach the portal. {error}") from error
        finally:
            self._handing_in.discard(order.id)

    def _carry_what_is_new(self) -> None:
        """One piece for each command, so that a flood holds up no other."""
        begun = [order for order in self.starts if self._commands.has_begun(order)]
        begun = [order for order in begun if order.id not in self._handing_in]
        self._progress = {order.id: self._progress.get(order.id) or _Progress() for order in begun}
        for order in begun:
            command, progress = self._commands.of(order), self._progress[order.id]
            with suppress(ProvisionError, FileNotFoundError):  # It has just ended.
                self._commands.keep_log(order)
            with suppress(PortalError, FileNotFoundError):
                if self._send_output(order, progress) and command.is_backlog(progress.offset or 0):
                    self.round.hurry()
            # On a machine that is full, the next round tries again.
            with suppress(PortalError, OSError):
                if self._fetch_input(order, progress):
                    self.round.hurry()

    def _send_output(self, order: StartOrder, progress: _Progress) -> bool:
        """Return whether the portal has taken a piece."""
        command = self._commands.of(order)
        if progress.offset is None:
            progress.offset = self._portal.output(Output(start_id=order.id)).offset
        piece = command.output(progress.offset)
        # Read after the piece, so that no output reaches the portal before the folder does.
        folder = None if progress.has_sent_folder else command.working_folder()
        if not (piece.data or folder):
            return False
        sent = Output(start_id=order.id, folder=folder, **(piece._asdict() if piece.data else {}))
        received = self._portal.output(sent).offset
        progress.has_sent_folder |= folder is not None
        if received == piece.offset + len(piece.data):
            command.discard_output_before(received)
        has_advanced, progress.offset = received > progress.offset, received
        return has_advanced

    def _fetch_input(self, order: StartOrder, progress: _Progress) -> bool:
        """Return whether a piece came."""
        command = self._commands.of(order)
        if (offset := command.input_offset()) is None:
            return False
        if time.monotonic() < progress.ask_for_input_at:
            return False
        command.add_input(piece := self._portal.input(order.id, offset))
        if not piece.data:
            progress.ask_for_input_at = time.monotonic() + _SECONDS_BETWEEN_ASKS_FOR_INPUT
        return bool(piece.data)
