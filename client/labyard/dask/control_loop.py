"""The periodic tasks of a cluster: the control loop, and adaptive scaling."""

import asyncio
import math
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from distributed import Client as DaskClient
from distributed import Future
from distributed.core import Status
from distributed.deploy.adaptive import Adaptive
from distributed.deploy.cluster import Cluster
from distributed.objects import SchedulerInfo

from labyard.dask.head import Head
from labyard.dask.lab_cluster import ENDED_STATES, LabCluster, log
from labyard.dask.pool import Pool
from labyard.dask.shape import Shape
from labyard.errors import LabyardError, Refused, Unreachable

_TICK_SECONDS = 1
_UNFINISHED = ("pending", "lost")

Amounts = Mapping[str, Any]
"""The arguments of `Shape.in_jobs`."""


class ControlLoop:
    def __init__(self, cluster: Cluster, lab_cluster: LabCluster, head: Head, pool: Pool) -> None:
        self._cluster, self._lab_cluster, self._log = cluster, lab_cluster, lab_cluster.log
        self._head, self._pool, self._woken = head, pool, asyncio.Event()
        self.fatal_error = ""
        """Why the cluster cannot continue."""

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        """Run until the cluster is closed or has a fatal error."""
        while not self.fatal_error:
            # Dask and wait_for can both swallow a cancellation.
            if self._cluster.status != Status.running:
                return
            self._woken.clear()
            try:
                await self._tick()
                self._log.warn_once("portal", "")
            except Unreachable as error:
                self._log.warn_once("portal", f"{error}. The existing workers continue.")
            except Refused as refusal:
                if refusal.status in (401, 403):
                    self.fatal_error = f'Cluster "{self._cluster.name}" cannot continue. {refusal}'
                else:
                    self._log.warn_once("portal", str(refusal))
            except OSError as error:  # The next tick sees what has become of the scheduler.
                self._log.info(f"The scheduler did not answer: {error}")
            except Exception:
                if not threading.main_thread().is_alive():  # This process is ending.
                    return
                log.exception("A tick of %s failed", self._cluster.name)
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._woken.wait(), _TICK_SECONDS)
        self._log.warn(self.fatal_error)
        await self._cancel_futures(self.fatal_error)

    async def _tick(self) -> None:
        head, pool = self._head, self._pool
        members = await asyncio.to_thread(self._lab_cluster.members)
        own = members.pop(head.run, None)
        if not own or own.state in ENDED_STATES:
            self.fatal_error = await head.fatal_error(own)
            return
        if not (info := await head.identity()):
            self.fatal_error = head.loss_reason(own)
            return
        self._cluster.scheduler_info = SchedulerInfo(info)
        await pool.tick(head.scheduler, head.host, members, info["workers"])
        if pool.is_stuck and not pool.jobs and pool.desired[1]:
            await self._cancel_futures(pool.fault)

    async def _cancel_futures(self, message: str) -> None:
        """Without this, a caller that waits for a result would wait forever."""
        for client in list(DaskClient._instances):
            if client.cluster is self._cluster and client.status == "running":
                keys = [
                    key
                    for key, future in list(client.futures.items())
                    if future.status in _UNFINISHED
                ]
                if futures := [Future[object](key, client) for key in keys]:
                    await client.cancel(futures, asynchronous=True, reason="labyard", msg=message)


def bounds(shape: Shape, least: Amounts, most: Amounts) -> tuple[int, float]:
    """Return the minimum and the maximum number of jobs."""
    low = math.ceil(max(shape.in_jobs(**least), default=0))
    high = min(shape.in_jobs(**most), default=math.inf)
    if 0 < high < 1:
        raise LabyardError(
            f"The maximum is less than one job, which has {shape.processes} processes and "
            f"{shape.cores:g} cores. Raise it, or make jobs smaller."
        )
    if max(shape.in_jobs(**least), default=0) > high:
        raise LabyardError("The minimum is more than the maximum.")
    return low, max(low, math.floor(high)) if high < math.inf else high


class AdaptiveJobs(Adaptive):
    """Rounds the number of workers that Dask wants up to whole jobs."""

    def __init__(
        self, cluster: Any, pool: Pool, least: Amounts, most: Amounts, **more: Any
    ) -> None:
        self._pool, self.limits, self._ticks_with_too_many = pool, (least, most), 0
        super().__init__(cluster, minimum=0, maximum=math.inf, **more)

    async def adapt(self) -> None:
        workers = await self.target()
        (shape, wanted), current = self._pool.desired, self._pool.current
        low, high = bounds(shape, *self.limits)
        # Dask counts idle workers, which may share their jobs with busy ones.
        needed = max(math.ceil(workers / shape.processes), sum(job.is_busy for job in current))
        jobs = int(min(max(needed, low), high))
        self._ticks_with_too_many = self._ticks_with_too_many + 1 if jobs < wanted else 0
        if self.state == "running" and (
            jobs > wanted or self._ticks_with_too_many >= self.wait_count
        ):
            self._pool.desired, self._ticks_with_too_many = (shape, jobs), 0
