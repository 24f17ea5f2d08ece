"""What asyncssh leaves undone for a socket: heeding its buffer, and taking turns."""

import asyncio
from typing import Any, ClassVar, Protocol
from weakref import WeakKeyDictionary, WeakSet, ref

from backend.gateway import passing_on

# The event loop would read up to 8M from one socket while all other shells wait.
_BYTES_IN_A_TURN = 512 * 1024


class _Writer(Protocol):
    def ask_for_more(self) -> None: ...


class Socket:
    _known: ClassVar["WeakKeyDictionary[object, Socket]"] = WeakKeyDictionary()

    def __init__(self, connection: Any) -> None:
        self.is_full = False
        """A window alone is no limit: PuTTY and WinSCP offer one of 2 GB."""
        self.ends: WeakSet[_Writer] = WeakSet()
        self._connection, self._read = ref(connection), 0

    @classmethod
    def of(cls, connection: Any) -> "Socket":
        if connection not in cls._known:
            socket = cls._known[connection] = cls(connection)
            connection.pause_writing, connection.resume_writing = socket._fill, socket._drain
        return cls._known[connection]

    def has_read(self, count: int) -> None:
        if self._read < _BYTES_IN_A_TURN <= self._read + count and (open_one := self._transport()):
            open_one.pause_reading()
            asyncio.get_running_loop().call_soon(self._next_turn)
        self._read += count

    def _next_turn(self) -> None:
        self._read = 0
        if open_one := self._transport():
            open_one.resume_reading()

    def _transport(self) -> asyncio.Transport | None:
        connection = self._connection()
        found = passing_on.transport_of(connection) if connection else None
        return found if found and not found.is_closing() else None

    def _fill(self) -> None:
        self.is_full = True

    def _drain(self) -> None:
        self.is_full = False
        # Each gets a turn even if the first fills it again, so a copy does not freeze a shell.
        for end in list(self.ends):
            end.ask_for_more()
