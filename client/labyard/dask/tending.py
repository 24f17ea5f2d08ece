"""Looks at the lab and at the scheduler in rounds, for as long as a cluster can go on."""

import asyncio
import threading
from contextlib import suppress

from distributed import Client as DaskClient
from distributed import Future
from distributed.core import Status
from distributed.deploy.cluster import Cluster
from distributed.objects import SchedulerInfo

from labyard.dask.head import Head
from labyard.dask.journal import Journal, log
from labyard.dask.pool import Pool
from labyard.dask.tenancy import OVER, Tenancy
from labyard.errors import Refused, Unreachable

_SECONDS_BETWEEN_ROUNDS = 1
_UNFINISHED = ("pending", "lost")


class Tending:
    def __init__(
        self, cluster: Cluster, tenancy: Tenancy, head: Head, pool: Pool, journal: Journal
    ) -> None:
        self._cluster, self._tenancy, self._journal = cluster, tenancy, journal
        self._head, self._pool, self._woken = head, pool, asyncio.Event()
        self.last_words = ""
        """Why it cannot go on."""

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        """Until the cluster is closed, or has its last words."""
        while not self.last_words:
            # Dask and wait_for can both swallow a cancellation.
            if self._cluster.status != Status.running:
                return
            self._woken.clear()
            try:
                await self._round()
                self._journal.tell_while("portal", "")
            except Unreachable as error:
                self._journal.tell_while("portal", f"{error}. The workers that there are work on.")
            except Refused as refusal:
                if refusal.status in (401, 403):
                    self.last_words = f"{self._cluster.name} cannot go on. {refusal}"
                else:
                    self._journal.tell_while("portal", str(refusal))
            except OSError as error:  # The next round sees what has become of the scheduler.
                self._journal.note(f"The scheduler did not answer: {error}")
            except Exception:
                if not threading.main_thread().is_alive():  # This process is ending.
                    return
                log.exception("A round of %s failed", self._cluster.name)
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._woken.wait(), _SECONDS_BETWEEN_ROUNDS)
        self._journal.tell(self.last_words)
        await self._fail_the_futures(self.last_words)

    async def _round(self) -> None:
        head, pool = self._head, self._pool
        members = await asyncio.to_thread(self._tenancy.members)
        own = members.pop(head.run, None)
        if not own or own.state in OVER:
            self.last_words = await head.last_words(own)
            return
        if not (info := await head.identity()):
            self.last_words = head.why_it_is_lost(own)
            return
        self._cluster.scheduler_info = SchedulerInfo(info)
        await pool.round(head.scheduler, head.host, members, info["workers"])
        if pool.is_stuck and not pool.jobs and pool.aim[1]:
            await self._fail_the_futures(pool.fault)

    async def _fail_the_futures(self, words: str) -> None:
        """Else whoever waits for a result would wait for ever."""
        for client in list(DaskClient._instances):
            if client.cluster is self._cluster and client.status == "running":
                keys = [
                    key for key, one in list(client.futures.items()) if one.status in _UNFINISHED
                ]
                if futures := [Future[object](key, client) for key in keys]:
                    await client.cancel(futures, asynchronous=True, reason="labyard", msg=words)
