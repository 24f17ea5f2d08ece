"""Reaches the ports on an environment's own loopback, through its sshd."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import asyncssh

from backend.connect.environment import Door, Unreachable

_SECONDS_TO_OPEN = 30
_SECONDS_UNUSED = 60

Connecting = Callable[[], Awaitable[asyncssh.SSHClientConnection]]
Stream = tuple[asyncssh.SSHReader[bytes], asyncssh.SSHWriter[bytes]]


class NothingListens(Unreachable):
    pass


async def open_port(connection: asyncssh.SSHClientConnection, name: str, port: int) -> Stream:
    try:
        async with asyncio.timeout(_SECONDS_TO_OPEN):
            # By number, since an image may not know the name localhost.
            for address in ("127.0.0.1", "::1"):
                with suppress(asyncssh.ChannelOpenError):
                    return await connection.open_connection(address, port)
    except TimeoutError:
        raise Unreachable(f"Port {port} of {name} does not answer.") from None
    if connection.is_closed():
        raise Unreachable(f"The connection to {name} was lost. Try again.")
    raise NothingListens(
        f"Nothing listens on port {port} in {name}. Start the app there, on localhost or on all "
        "addresses, and try again."
    )


@dataclass
class _Line:
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    connection: asyncssh.SSHClientConnection | None = None
    users: int = 0
    ending: asyncio.TimerHandle | None = None


class Ports:
    """A page makes many requests at once, so each visitor's share one SSH connection."""

    def __init__(self) -> None:
        self._lines: dict[Door, _Line] = {}

    @asynccontextmanager
    async def open(self, door: Door, port: int, connect: Connecting) -> AsyncIterator[Stream]:
        line = self._lines.setdefault(door, _Line())
        line.users += 1
        if line.ending:
            line.ending.cancel()
        try:
            async with line.turn:
                if line.connection is None or line.connection.is_closed():
                    line.connection = await connect()
            reader, writer = await open_port(line.connection, door.name, port)
            # Not `close`, which would wait for an app that has stopped reading.
            try:
                yield reader, writer
            finally:
                writer.channel.abort()
        finally:
            line.users -= 1
            if not line.users:
                loop = asyncio.get_running_loop()
                line.ending = loop.call_later(_SECONDS_UNUSED, self._end, door)

    async def close(self) -> None:
        connections = [line.connection for line in self._lines.values() if line.connection]
        for connection in connections:
            connection.abort()
        await asyncio.gather(*(connection.wait_closed() for connection in connections))

    def _end(self, door: Door) -> None:
        if connection := self._lines.pop(door).connection:
            connection.close()
