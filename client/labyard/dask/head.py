"""The scheduler, which runs in the cluster's first member."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from distributed.core import rpc

from labyard.calls.base import SECONDS_FOR_A_RESTART
from labyard.dask import commands
from labyard.dask.lab_cluster import ENDED_STATES, LabCluster
from labyard.dask.tunnel import NoGateway, Tunnel, is_inside
from labyard.errors import DidNotStart, LabyardError, Unreachable
from labyard.models import Member

# Python may be loading from a slow file server.
_SECONDS_TO_LISTEN = 300
_SECONDS_TO_ANSWER = 30
_SECONDS_OF_SILENCE = 120
_DELAYS = {"waiting": "The scheduler is queued.", "unknown": "The scheduler's start is delayed."}


class Head:
    def __init__(self, lab_cluster: LabCluster) -> None:
        self._lab_cluster, self._log = lab_cluster, lab_cluster.log
        self._tunnel = Tunnel(lab_cluster.name)
        self.address, self.dashboard_link, self.run = self._tunnel.address, "", ""
        self.scheduler = rpc(self.address)

    async def start(self, fields: Mapping[str, Any]) -> None:
        """Start the scheduler and return once it listens, however long it is queued."""
        asked = {**fields, "ssh_key": self._tunnel.public_key}
        made = await asyncio.to_thread(self._lab_cluster.begin, asked)
        [member], url = made.members, self._lab_cluster.lab.url
        assert member.ssh
        self.run, self.host = str(member.run), member.address
        self._tunnel.set_destination(member.ssh, url, self.host, commands.SCHEDULER_PORT)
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
            for state, delay in _DELAYS.items():
                message = f"{delay} {member.detail}" if member.state == state else ""
                self._log.warn_once(state, message)
            await asyncio.sleep(1 if member.state in _DELAYS else 0.2)
            try:
                members = await asyncio.to_thread(self._lab_cluster.members)
                if fatal_error := await self.fatal_error(members.get(self.run), "did not start"):
                    raise DidNotStart(fatal_error)
                member, heard_at = members.get(self.run, member), time.monotonic()
            except Unreachable:
                if time.monotonic() - heard_at > (made.keep_alive_seconds or 0):
                    raise
        self._answered_at = time.monotonic()
        for state in _DELAYS:
            self._log.warn_once(state, "")

    async def identity(self) -> dict[str, Any] | None:
        """Return the scheduler's description of itself, or None if it does not answer."""
        try:
            asked = self.scheduler.identity(n_workers=-1)
            info: dict[str, Any] = await asyncio.wait_for(asked, _SECONDS_TO_ANSWER)
        except (OSError, asyncio.TimeoutError):
            return None
        self._answered_at = time.monotonic()
        return info

    async def fatal_error(self, member: Member | None, what: str = "has ended") -> str:
        """Return why the scheduler has ended, or an empty string if it has not."""
        if member and member.state not in ENDED_STATES:
            return ""
        run = await asyncio.to_thread(self._lab_cluster.lab.show_run, self.run)
        message = f'The scheduler of "{self._lab_cluster.name}" {what}.'
        if not run.ended_at:  # The rest of its log has not arrived yet.
            return ""
        return await asyncio.to_thread(self._lab_cluster.with_log, message, run)

    def loss_reason(self, member: Member | None) -> str:
        """The scheduler is lost only if both it and its machine are silent. It may just be busy."""
        is_silent = time.monotonic() - self._answered_at > _SECONDS_OF_SILENCE
        if not (member and member.state == "unknown" and is_silent):
            return ""
        return (
            f'The scheduler of "{self._lab_cluster.name}" is lost with its machine, '
            f'"{member.machine}".'
        )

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
                run = await asyncio.to_thread(self._lab_cluster.lab.show_run, self.run)
                message = await asyncio.to_thread(self._lab_cluster.with_log, f"{error}.", run)
                raise DidNotStart(message) from None
            return False
        return True
