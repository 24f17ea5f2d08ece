"""Takes commands' logs and outcomes to the portal. It forgets nothing that the portal lacks."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from agent.portal import PortalError
from agent.rounds.round import Round
from backend.protocol.commands import Output, Received
from backend.protocol.messages import StartOrder
from backend.provisioners.docker.carried import ContainerCommands
from backend.provisioners.interface import ProvisionError

# With one piece each time, this is also the pace at which a flood reaches the database.
_SECONDS_BETWEEN_PIECES = 0.3


class Courier:
    def __init__(self, commands: ContainerCommands, send: Callable[[Output], Received]) -> None:
        self._commands, self._send = commands, send
        self._offsets: dict[str, int] = {}
        self.starts: Sequence[StartOrder] = ()
        self.round = Round(self._send_what_is_new, None, _SECONDS_BETWEEN_PIECES)

    def hand_in(self, order: StartOrder) -> None:
        """Of a start that has stopped. It has not ended before this has returned."""
        if not order.command:
            return
        has_begun = self._commands.has_begun(order)
        self._commands.wait_for_its_log(order)
        try:
            if has_begun:
                offset = self._send(Output(start_id=order.id)).offset
                while (further := self._send_piece(order, offset)) > offset:
                    offset = further
            outcome = self._commands.outcome(order)
            self._send(Output(start_id=order.id, has_begun=has_begun, outcome=outcome))
        except PortalError as error:
            raise ProvisionError(f"Its log has yet to reach the portal. {error}") from error

    def _send_what_is_new(self) -> None:
        begun = {order.id: order for order in self.starts if self._commands.has_begun(order)}
        self._offsets = {key: offset for key, offset in self._offsets.items() if key in begun}
        for key, order in begun.items():
            with suppress(ProvisionError, FileNotFoundError):  # It has just ended.
                self._commands.keep_log(order)
            with suppress(PortalError, FileNotFoundError):
                if key not in self._offsets:
                    self._offsets[key] = self._send(Output(start_id=key)).offset
                self._offsets[key] = self._send_piece(order, self._offsets[key])

    def _send_piece(self, order: StartOrder, offset: int) -> int:
        """Return from where the portal needs more."""
        begins, data = self._commands.output(order, offset)
        if not data:
            return offset
        return self._send(Output(start_id=order.id, offset=begins, data=data)).offset
