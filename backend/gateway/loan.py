"""A person's agent and display, lent to the one session that asked.

sshd gives a forwarded agent to all later sessions of a connection, and keeps it for as long as
that lasts. So a session with a loan has a connection of its own.
"""

import asyncssh

from backend.gateway import passing_on
from backend.gateway.splice import End, Opener


class Loan:
    def __init__(
        self,
        person: asyncssh.SSHServerConnection,
        onward: asyncssh.SSHClientConnection,
        extras: passing_on.Extras,
    ) -> None:
        self._person = person
        self._onward = onward
        self._is_over = False
        self._to_the_agent: set[End] = set()
        self._windows: set[End] = set()
        if extras.agent:
            passing_on.on_agent_channels(onward, self._agent)
        if extras.x11:
            passing_on.on_x11_channels(onward, self._display)

    def withdraw(self) -> None:
        """Windows that are open stay, as with OpenSSH."""
        self._is_over = True
        for end in list(self._to_the_agent):
            end.channel.abort()

    async def close(self) -> None:
        self.withdraw()
        for window in list(self._windows):
            await window.channel.wait_closed()
        self._onward.close()

    async def _agent(self) -> End:
        return await self._lend(
            self._to_the_agent, lambda end: self._person.create_agent_channel().open(end)
        )

    async def _display(self) -> End:
        return await self._lend(
            self._windows, lambda end: self._person.create_x11_connection(end, "127.0.0.1")
        )

    async def _lend(self, kept: set[End], open_far: Opener) -> End:
        if not self._is_over:
            far = End()
            await open_far(lambda: far)
            if not self._is_over:
                kept -= {end for end in kept if end.is_lost}
                kept.add(far)
                return End(far)
            far.channel.abort()
        raise asyncssh.ChannelOpenError(
            asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED, "The session that asked has ended."
        )
