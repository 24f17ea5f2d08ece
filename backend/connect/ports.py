"""Reaches the ports of an environment through its SSH connection."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import asyncssh

from backend.connect.environment import SshTarget, Unreachable

_SECONDS_TO_OPEN = 30
_SECONDS_UNUSED = 60
# Shorter than web servers wait for the next request.
_SECONDS_TO_KEEP_A_STREAM = 1.5

Connecting = Callable[[], Awaitable[asyncssh.SSHClientConnection]]
Stream = tuple[asyncssh.SSHReader[bytes], asyncssh.SSHWriter[bytes]]


class NothingListens(Unreachable):
    pass


async def open_port(connection: asyncssh.SSHClientConnection, name: str, port: int) -> Stream:
    try:
        async with asyncio.timeout(_SECONDS_TO_OPEN):
            # Use addresses, because an image may not resolve the name localhost.
            for address in ("127.0.0.1", "::1"):
                with suppress(asyncssh.ChannelOpenError):
                    return await connection.open_connection(address, port)
    except TimeoutError:
        raise Unreachable(f'Port {port} of "{name}" does not answer.') from None
    if connection.is_closed():
        raise Unreachable(f'The connection to "{name}" was lost. Try again.')
    raise NothingListens(
        f'Nothing listens on port {port} in "{name}". Start the app there, on localhost or on all '
        "addresses, and try again."
    )


@dataclass
class Channel:
    stream: Stream
    port: int
    was_used: bool = False
    is_reusable: bool = False
    """Its user sets this to keep it for the next request."""
    closing: asyncio.TimerHandle | None = None

    def close(self) -> None:
        # Not `close`, which would wait for an app that has stopped reading.
        self.stream[1].channel.abort()


@dataclass
class _Pooled:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    connection: asyncssh.SSHClientConnection | None = None
    users: int = 0
    idle_timer: asyncio.TimerHandle | None = None
    kept: list[Channel] = field(default_factory=list)

    def keep(self, channel: Channel) -> None:
        channel.was_used, channel.is_reusable = True, False
        loop = asyncio.get_running_loop()
        channel.closing = loop.call_later(_SECONDS_TO_KEEP_A_STREAM, self.drop, channel)
        self.kept.append(channel)

    def take(self, channel: Channel) -> Channel:
        self.kept.remove(channel)
        if channel.closing:
            channel.closing.cancel()
        return channel

    def drop(self, channel: Channel) -> None:
        self.take(channel).close()


class Ports:
    """A page makes many requests at once, so one person's requests share an SSH connection."""

    def __init__(self) -> None:
        self._pool: dict[SshTarget, _Pooled] = {}

    @asynccontextmanager
    async def open(
        self, target: SshTarget, port: int, connect: Connecting, may_reuse: bool = False
    ) -> AsyncIterator[Channel]:
        pooled = self._pool.setdefault(target, _Pooled())
        pooled.users += 1
        if pooled.idle_timer:
            pooled.idle_timer.cancel()
        try:
            kept = [channel for channel in pooled.kept if channel.port == port]
            if kept and may_reuse:
                channel = pooled.take(kept[-1])
            else:
                for idle in kept:  # An app with one thread would go on waiting for these.
                    pooled.drop(idle)
                async with pooled.lock:
                    if pooled.connection is None or pooled.connection.is_closed():
                        pooled.connection = await connect()
                channel = Channel(await open_port(pooled.connection, target.name, port), port)
            try:
                yield channel
            finally:
                if channel.is_reusable:
                    pooled.keep(channel)
                else:
                    channel.close()
        finally:
            pooled.users -= 1
            if not pooled.users:
                loop = asyncio.get_running_loop()
                pooled.idle_timer = loop.call_later(_SECONDS_UNUSED, self._close_idle, target)

    async def close(self) -> None:
        connections = [pooled.connection for pooled in self._pool.values() if pooled.connection]
        for connection in connections:
            connection.abort()
        await asyncio.gather(*(connection.wait_closed() for connection in connections))

    def _close_idle(self, target: SshTarget) -> None:
        if connection := self._pool.pop(target).connection:
            connection.close()
