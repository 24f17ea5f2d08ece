"""The scheduler, which runs in the cluster's first member."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from distributed.core import rpc

from labyard.calls.base import SECONDS_FOR_A_RESTART
from labyard.dask import commands
from labyard.dask.journal import Journal
from labyard.dask.tenancy import OVER, Tenancy
from labyard.dask.tunnel import NoGateway, Tunnel, is_inside
from labyard.errors import DidNotStart, LabyardError, Unreachable
from labyard.models.clusters import Member

# Python may be loading from a slow file server.
_SECONDS_TO_LISTEN = 300
_SECONDS_TO_ANSWER = 30
_SECONDS_OF_SILENCE = 120


class Head:
    def __init__(self, tenancy: Tenancy, journal: Journal) -> None:
        self._tenancy, self._journal = tenancy, journal
        self._tunnel = Tunnel(tenancy.name)
        self.address, self.dashboard_link, self.run = self._tunnel.address, "", ""
        self.scheduler = rpc(self.address)

    async def start(self, fields: Mapping[str, Any]) -> None:
        """Returns once it listens, however long it has to wait for room."""
        asked = {**fields, "ssh_key": self._tunnel.public_key}
        made = await asyncio.to_thread(self._tenancy.begin, asked)
        [member], url = made.members, self._tenancy.lab.url
        assert member.ssh
        self.run, self.host = str(member.run), member.address
        self._tunnel.lead_to(member.ssh, url, self.host, commands.SCHEDULER_PORT)
        portal = made.portal_url if is_inside(url) else url
        self.dashboard_link = (
            f"{portal}/environments/{member.name}/app?port={commands.DASHBOARD_PORT}"
        )
        began = heard_at = time.monotonic()
        while True:
            if member.state != "running":
                began = time.monotonic()
            elif await self._listens(time.monotonic() - began):
                break
            words = f"The scheduler waits for room. {member.detail}" * (member.state == "waiting")
            self._journal.tell_while("room", words)
            words = f"The scheduler's start is held up. {member.detail}" * (
                member.state == "unknown"
            )
            self._journal.tell_while("machine", words)
            await asyncio.sleep(1 if member.state in ("waiting", "unknown") else 0.2)
            try:
                members = await asyncio.to_thread(self._tenancy.members)
                if last_words := await self.last_words(members.get(self.run), "did not start"):
                    raise DidNotStart(last_words)
                member, heard_at = members.get(self.run, member), time.monotonic()
            except Unreachable:
                if time.monotonic() - heard_at > (made.keep_alive_seconds or 0):
                    raise
        self._answered_at = time.monotonic()
        self._journal.tell_while("room", "")
        self._journal.tell_while("machine", "")

    async def identity(self) -> dict[str, Any] | None:
        """None while it does not answer."""
        try:
            asked = self.scheduler.identity(n_workers=-1)
            info: dict[str, Any] = await asyncio.wait_for(asked, _SECONDS_TO_ANSWER)
        except (OSError, asyncio.TimeoutError):
            return None
        self._answered_at = time.monotonic()
        return info

    async def last_words(self, member: Member | None, what: str = "has ended") -> str:
        """Empty unless it is over."""
        if member and member.state not in OVER:
            return ""
        run = await asyncio.to_thread(self._tenancy.lab.show_run, self.run)
        words = f"The scheduler of {self._tenancy.name} {what}."
        if not run.ended_at:  # Its log is yet to come.
            return ""
        return await asyncio.to_thread(self._tenancy.with_its_log, words, run)

    def why_it_is_lost(self, member: Member | None) -> str:
        """A silent machine alone is no reason, and nor is a scheduler that is busy for long."""
        is_silent = time.monotonic() - self._answered_at > _SECONDS_OF_SILENCE
        if not (member and member.state == "unknown" and is_silent):
            return ""
        return f"The scheduler of {self._tenancy.name} is lost with its machine, {member.machine}."

    async def close(self) -> None:
        with suppress(OSError):
            await self.scheduler.close_rpc()
        await self._tunnel.close()

    async def _listens(self, seconds_so_far: float) -> bool:
        try:
            (await self._tunnel.dial()).close()
        except NoGateway as error:
            if seconds_so_far > SECONDS_FOR_A_RESTART:
                raise LabyardError(str(error)) from None
            return False
        except OSError as error:
            if seconds_so_far > _SECONDS_TO_LISTEN:
                run = await asyncio.to_thread(self._tenancy.lab.show_run, self.run)
                words = await asyncio.to_thread(self._tenancy.with_its_log, f"{error}.", run)
                raise DidNotStart(words) from None
            return False
        return True
