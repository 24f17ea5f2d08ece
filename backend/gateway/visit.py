"""A signed-in person's second connection: from the gateway on to their environment."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

import asyncssh

from backend.connect.environment import Door, connect
from backend.gateway.address import Address
from backend.services import topics
from backend.services.actors import Actor
from backend.services.environments.enter import enter, may_stay_until, record_entry
from backend.services.errors import Problem
from backend.services.lab import Lab
from backend.services.sign_in import by_key, outcome

log = logging.getLogger(__name__)

# Changes wake a visit at once. This is for a wall clock that jumps, or a look that failed.
_SECONDS_BETWEEN_LOOKS = 30


class Visit:
    """Calls `show_out` with the reason once the person may not stay."""

    def __init__(
        self,
        lab: Lab,
        actor: Actor,
        fingerprint: str | None,
        address: Address,
        show_out: Callable[[str], None],
    ) -> None:
        self._lab = lab
        self._actor = actor
        self._fingerprint = fingerprint
        self._address = address
        self.show_out = show_out
        self._turn = asyncio.Lock()
        self._door: Door | None = None
        self._onward: asyncssh.SSHClientConnection | None = None
        self._look_again: Callable[[], None] = lambda: None
        self._arriving = asyncio.create_task(self._arrive())
        self._watching = asyncio.create_task(self._watch())

    async def onward(self) -> asyncssh.SSHClientConnection:
        """The connection that all of this visit's channels share.

        Permission is checked for each channel: with ControlMaster a visit can last for days.
        """
        await asyncio.shield(self._arriving)
        async with self._turn:
            door = await asyncio.to_thread(self._ask_to_enter)
            if self._onward is None or self._onward.is_closed() or door != self._door:
                self._close_onward()
                self._door = door
                self._look_again()
                self._onward = await connect(door, self._lab.keys.authority)
            return self._onward

    def end(self) -> None:
        self._watching.cancel()
        self._close_onward()

    def _close_onward(self) -> None:
        if self._onward:
            self._onward.close()

    async def _arrive(self) -> None:
        """Only now has a key been proved. The other ways in are in the audit log already."""
        if self._fingerprint:
            with suppress(Problem):  # The first look finds the same.
                await asyncio.to_thread(by_key.proved, self._lab, self._actor, self._fingerprint)

    async def _watch(self) -> None:
        with self._lab.changes.watch(topics.access(self._actor.id)) as watch:
            self._look_again = watch.changed.set
            while True:
                seconds: float = _SECONDS_BETWEEN_LOOKS
                try:
                    seconds = await asyncio.to_thread(self._seconds_until_next_look)
                except Problem as problem:
                    self._close_onward()
                    self.show_out(problem.detail)
                    return
                except Exception:
                    # Shells do not end because the database is away.
                    log.exception("A visit could not be checked")
                if not await watch.wait(seconds):
                    return

    def _seconds_until_next_look(self) -> float:
        actor, door = self._actor_now(), self._door
        until = may_stay_until(self._lab, actor, door) if door else None
        left = (until - self._lab.now()).total_seconds() if until else _SECONDS_BETWEEN_LOOKS
        return min(left, _SECONDS_BETWEEN_LOOKS)

    def _ask_to_enter(self) -> Door:
        actor = self._actor_now()
        door = enter(self._lab, actor, self._address.name, self._address.owner)
        if door != self._door:
            record_entry(self._lab, actor, door)
        return door

    def _actor_now(self) -> Actor:
        actor = outcome.still_in(self._lab, self._actor)
        if self._fingerprint:
            by_key.must_still_hold(self._lab, actor, self._fingerprint)
        return actor
