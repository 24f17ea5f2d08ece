"""Where a connection is while its person is being asked which environment to enter."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

# `ssh` asks for its -R first, and for a terminal one round trip later.
_SECONDS_FOR_A_TERMINAL = 2

Errand = Callable[[], Awaitable[str | None]]
"""Returns a sentence if it fails."""


class Lobby:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._was_entered = asyncio.Event()
        self._errands: list[Errand] = []

    @property
    def is_taken(self) -> bool:
        return self._turn.locked()

    @asynccontextmanager
    async def entered(self) -> AsyncIterator[None]:
        """By one terminal at a time, since a connection leads to one environment."""
        async with self._turn:
            self._was_entered.set()
            yield

    async def put_off(self, errand: Errand) -> bool:
        """Until the environment runs. False if nobody is being asked."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._was_entered.wait(), _SECONDS_FOR_A_TERMINAL)
        if self.is_taken:
            self._errands.append(errand)
        return self.is_taken

    async def run_errands(self, tell: Callable[[str], None]) -> None:
        while self._errands:
            if failure := await self._errands.pop(0)():
                tell(failure)
