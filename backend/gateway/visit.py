"""A signed-in person's second connection: from the gateway on to their environment."""

import asyncio

import asyncssh

from backend.connect.environment import Door, connect
from backend.gateway.address import Address
from backend.services import ssh_keys
from backend.services.environments.enter import enter
from backend.services.errors import NotSignedIn
from backend.services.lab import Lab


class Visit:
    def __init__(self, lab: Lab, address: Address, fingerprint: str) -> None:
        self._lab = lab
        self._address = address
        self._fingerprint = fingerprint
        self._turn = asyncio.Lock()
        self._door: Door | None = None
        self._onward: asyncssh.SSHClientConnection | None = None

    async def onward(self) -> asyncssh.SSHClientConnection:
        """The connection that all of this visit's channels share.

        Permission is checked for each channel: with ControlMaster a visit can last for days.
        """
        async with self._turn:
            door = await asyncio.to_thread(self._check)
            if self._onward is None or self._onward.is_closed() or door != self._door:
                self.end()
                self._door, self._onward = door, await connect(door, self._lab.keys.authority)
            return self._onward

    def end(self) -> None:
        if self._onward:
            self._onward.close()

    def _check(self) -> Door:
        actor = ssh_keys.holder(self._lab, self._address.person, self._fingerprint)
        if actor is None:
            raise NotSignedIn("The key that you signed in with has been removed.")
        return enter(self._lab, actor, self._address.name, self._address.owner)
