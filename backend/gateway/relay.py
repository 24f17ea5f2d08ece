"""Joins a person's session channel to one in their environment: shell, command or subsystem.

Each side stops reading while the other cannot write, so a slow reader costs no memory here.
"""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any

import asyncssh

from backend.connect.environment import Unreachable
from backend.gateway.visit import Visit
from backend.services.errors import Problem

log = logging.getLogger(__name__)

_OUR_OWN_FAILURE = 255  # As in OpenSSH.


class SessionRelay(asyncssh.SSHServerSession[bytes]):
    """The end that faces the person."""

    def __init__(self, visit: Visit) -> None:
        self._visit = visit
        self._inner: asyncssh.SSHClientChannel[bytes] | None = None
        self._opening: asyncio.Task[None] | None = None
        self._early = b""  # What came before the other channel was open.
        self._input_ended = False

    def connection_made(self, chan: asyncssh.SSHServerChannel[bytes]) -> None:
        self._outer = chan

    def pty_requested(
        self, term_type: str, term_size: tuple[int, int, int, int], term_modes: Mapping[int, int]
    ) -> bool:
        return True

    def shell_requested(self) -> bool:
        return True

    def exec_requested(self, command: str) -> bool:
        return True

    def subsystem_requested(self, subsystem: str) -> bool:
        return True

    def session_started(self) -> None:
        self._opening = asyncio.create_task(self._open())

    def data_received(self, data: bytes, datatype: asyncssh.DataType) -> None:
        if self._inner is None:
            self._early += data
            self._outer.pause_reading()
        elif not self._inner.is_closing():
            self._inner.write(data)

    def eof_received(self) -> bool:
        self._input_ended = True
        if self._inner:
            self._inner.write_eof()
        return True  # The other direction stays open.

    def terminal_size_changed(self, width: int, height: int, pixwidth: int, pixheight: int) -> None:
        if self._inner:
            self._inner.change_terminal_size(width, height, pixwidth, pixheight)

    def signal_received(self, signal: str) -> None:
        if self._inner:
            self._inner.send_signal(signal)

    def pause_writing(self) -> None:
        if self._inner:
            self._inner.pause_reading()

    def resume_writing(self) -> None:
        if self._inner:
            self._inner.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._inner:
            self._inner.close()
        elif self._opening:
            self._opening.cancel()

    def end(self, reason: str) -> None:
        if self._opening:
            _fail(self._outer, reason)

    async def _open(self) -> None:
        try:
            onward = await self._visit.onward()
            size = self._outer.get_terminal_size()
            self._inner, _ = await onward.create_session(
                lambda: _InnerSession(self._outer), **self._what_was_asked(), encoding=None
            )
        except (Problem, Unreachable) as error:
            _fail(self._outer, str(error))
        except asyncssh.Error as error:
            _fail(self._outer, f"The environment refused the session: {error.reason}.")
        except Exception:
            log.exception("A session could not be opened")
            _fail(
                self._outer, "The gateway met a fault of its own. An admin will find it in the log."
            )
        else:
            if (now := self._outer.get_terminal_size()) != size:
                self._inner.change_terminal_size(*now)
            self._catch_up(self._inner)

    def _catch_up(self, inner: asyncssh.SSHClientChannel[bytes]) -> None:
        if self._early and not inner.is_closing():
            inner.write(self._early)
        if self._input_ended:
            inner.write_eof()
        self._outer.resume_reading()

    def _what_was_asked(self) -> dict[str, Any]:
        outer = self._outer
        return {
            "command": outer.get_command(),
            "subsystem": outer.get_subsystem(),
            "env": dict(outer.get_environment_bytes()),
            "request_pty": "force" if outer.get_terminal_type() is not None else False,
            "term_type": outer.get_terminal_type(),
            "term_size": outer.get_terminal_size(),
            "term_modes": dict(outer.get_terminal_modes()),
        }


class _InnerSession(asyncssh.SSHClientSession[bytes]):
    """The end that faces the environment."""

    def __init__(self, outer: asyncssh.SSHServerChannel[bytes]) -> None:
        self._outer = outer
        self._started = False

    def connection_made(self, chan: asyncssh.SSHClientChannel[bytes]) -> None:
        self._inner = chan

    def session_started(self) -> None:
        self._started = True

    def data_received(self, data: bytes, datatype: asyncssh.DataType) -> None:
        if not self._outer.is_closing():
            self._outer.write(data, datatype)

    def eof_received(self) -> bool:
        self._outer.write_eof()
        return True

    def pause_writing(self) -> None:
        self._outer.pause_reading()

    def resume_writing(self) -> None:
        self._outer.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._started:
            return  # The opener gets the reason, and tells it.
        # Only now, since an exit status can overtake the last output, and ends the channel.
        if signal := self._inner.get_exit_signal():
            self._outer.exit_with_signal(*signal)
        elif (status := self._inner.get_exit_status()) is not None:
            self._outer.exit(status)
        else:
            _fail(self._outer, "The connection to the environment has ended. Was it stopped?")


def _fail(outer: asyncssh.SSHServerChannel[bytes], sentence: str) -> None:
    if not outer.is_closing():
        newline = "\n" if outer.get_terminal_type() is None else "\r\n"
        outer.write_stderr(f"labyard: {sentence}{newline}".encode())
    outer.exit(_OUR_OWN_FAILURE)
