"""`LabyardCluster`, the cluster manager for Dask."""

import asyncio
import math
import time
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any, Literal

from dask.utils import parse_timedelta
from distributed.core import Status
from distributed.deploy.cluster import Cluster
from distributed.objects import SchedulerInfo
from distributed.utils import Log, Logs, NoOpAwaitable
from tornado.ioloop import IOLoop

from labyard.client import Client
from labyard.dask import commands
from labyard.dask.control_loop import AdaptiveJobs, ControlLoop, bounds
from labyard.dask.head import Head
from labyard.dask.lab_cluster import LabCluster
from labyard.dask.pool import Pool
from labyard.dask.shape import Shape
from labyard.errors import DidNotStart, LabyardError
from labyard.fields import Duration, Size

_MAX_JOBS = 255


class LabyardCluster(Cluster):
    """A Dask scheduler and its workers, in a Labyard cluster that lasts as long as this object.

    A job is one member, with `cores` and `memory` for its `processes` workers. A job also takes
    `python`, `job_script_prologue`, `variables`, `resources`, `worker_options`, and the fields of
    a spec, such as `image`, `gpus`, `disk` and `machine`. `reshape` changes any of those.

    The lab stops the cluster if this process is silent for `keep_alive`. `lab` is a
    `labyard.Client`, and defaults to `Client()`.
    """

    def __init__(
        self,
        n_workers: int = 0,
        *,
        cores: float | None = None,
        memory: Size | None = None,
        processes: int | None = None,
        name: str = "dask",
        datasets: Sequence[str] | None = None,
        layout: Literal["packed", "spread"] = "packed",
        queue: bool = True,
        priority: int | None = None,
        duration: Duration | None = None,
        keep_alive: Duration = "5m",
        scheduler_cores: float = 1,
        scheduler_memory: Size = "2G",
        scheduler_options: Mapping[str, Any] | None = None,
        check_versions: bool = True,
        lab: Client | None = None,
        asynchronous: bool = False,
        loop: IOLoop | None = None,
        **job: Any,
    ) -> None:
        shape = Shape.of({"cores": cores, "memory": memory, "processes": processes, **job})
        desired = _desired(shape, workers=n_workers)
        queue_options = {"queue": queue, "priority": priority}
        self._fields = {
            **{"cpus": scheduler_cores, "memory": scheduler_memory, "datasets": datasets},
            **{name: job.get(name) for name in ("image", "entrypoint", "architecture")},
            **{"layout": layout, "duration": duration, "keep_alive": keep_alive or "0s"},
            **queue_options,
            **commands.scheduler_command(shape, scheduler_options or {}, check_versions),
        }
        self._lab_cluster = LabCluster(lab, name)
        self._head = Head(self._lab_cluster)
        self._pool = Pool(self._lab_cluster, shape, queue_options, check_versions)
        self._pool.desired, self._asynchronous = desired, asynchronous
        self._starting: asyncio.Future[None] | None = None
        self._control_task: asyncio.Future[None] | None = None
        self._closing: asyncio.Future[None] | None = None
        self._control = ControlLoop(self, self._lab_cluster, self._head, self._pool)
        loop = loop or (IOLoop.current() if asynchronous else None)
        super().__init__(asynchronous=asynchronous, loop=loop, name=self._lab_cluster.name)
        if not asynchronous:
            self._loop_runner.start()
            try:
                self.sync(self._started)
            except BaseException:  # This includes Ctrl-C while it is queued.
                self.close()
                raise

    def scale(
        self,
        n: int | None = None,
        jobs: int | None = None,
        memory: Size | None = None,
        cores: float | None = None,
    ) -> Any:
        """Scale to the fewest jobs that provide this many workers, memory and cores."""
        return self._set_desired(
            _desired(self._pool.desired[0], workers=n, jobs=jobs, memory=memory, cores=cores)
        )

    def reshape(self, n_workers: int | None = None, *, jobs: int | None = None, **job: Any) -> Any:
        """Replace the jobs with jobs of a new shape, and move their results to the new ones.

        Omitted options keep their values, including the number of jobs.
        """
        shape, so_far = self._pool.desired[0].with_options(job), self._pool.desired[1]
        if self._adaptive and self._adaptive.state != "stopped":
            bounds(shape, *self._adaptive.limits)
        jobs = so_far if n_workers is None and jobs is None else jobs
        return self._set_desired(_desired(shape, workers=n_workers, jobs=jobs))

    def adapt(  # type: ignore[override]
        self, minimum: int = 0, maximum: float = math.inf, **options: Any
    ) -> AdaptiveJobs:
        """Scale with the load. This also takes limits such as `minimum_jobs`, `maximum_cores` and
        `maximum_memory`, and Dask's `interval`, `wait_count` and `target_duration`.
        """
        least, most = (
            {"workers": workers}
            | {unit: options.pop(f"{end}_{unit}", None) for unit in ("jobs", "cores", "memory")}
            for end, workers in (("minimum", minimum), ("maximum", maximum))
        )
        if unknown := options.keys() - {"interval", "wait_count", "target_duration"}:
            raise LabyardError(f"{min(unknown)} is not an option of adapt.")
        shape, so_far = self._pool.desired
        low, high = bounds(shape, least, most)
        self._set_desired(_desired(shape, jobs=min(max(so_far, low), high)))
        if self._adaptive:
            self._adaptive.stop()
        self._adaptive = adaptive = AdaptiveJobs(self, self._pool, least, most, **options)
        return adaptive

    def get_logs(
        self, cluster: bool = True, scheduler: bool = True, workers: bool | Iterable[str] = True
    ) -> Any:
        """Return the logs. Workers' logs are grouped by job; select them by job or worker name."""
        self._check_open()
        runs = {"Scheduler": self._head.run} if scheduler else {}
        named = set() if isinstance(workers, bool) else set(workers)
        for job in list(self._pool.jobs):
            names = {job.name, *job.workers, *(worker["name"] for worker in job.workers.values())}
            if workers is True or named & names:
                runs[job.name] = job.run

        def fetch() -> Logs:
            own = {"Cluster": "\n".join(self._lab_cluster.log.lines)} if cluster else {}
            texts = own | {name: self._lab_cluster.lab.run_log(run) for name, run in runs.items()}
            return Logs({name: Log(text) for name, text in texts.items()})

        return asyncio.to_thread(fetch) if self.asynchronous else fetch()

    def close(self, timeout: float | None = None) -> Any:
        if self.asynchronous:
            return super().close(timeout)
        super().close(timeout)
        self._loop_runner.stop()
        return None

    @property
    def dashboard_link(self) -> str:
        """The dashboard's URL on the portal. Only the owner can open it."""
        return self._head.dashboard_link

    @property
    def scheduler_address(self) -> str:
        """The scheduler's address, which is valid only in this process."""
        return self._head.address

    @property
    def workers(self) -> dict[str, str]:
        """The job of each requested worker, by the worker's name."""
        jobs = [(job.name, job.shape.processes) for job in list(self._pool.jobs)]
        return {f"{name}-{number}": name for name, count in jobs for number in range(count)}

    def __await__(self) -> Generator[Any, None, "LabyardCluster"]:
        yield from self._started().__await__()
        return self

    async def _started(self) -> None:
        self._check_open()
        self._starting = self._starting or asyncio.ensure_future(self._start())
        try:
            await self._starting
        except BaseException:
            await self._close()
            raise

    async def _start(self) -> None:
        self.status = Status.starting
        await self._head.start(self._fields)
        self.scheduler_comm = self._head.scheduler
        self.scheduler_info = SchedulerInfo(await self.scheduler_comm.identity())
        self.status = Status.running
        self._control_task = asyncio.ensure_future(self._run_control_loop())

    async def _run_control_loop(self) -> None:
        await self._control.run()
        if self._control.fatal_error:
            self._closing = self._closing or asyncio.ensure_future(self._release_all())

    async def _wait_for_workers(self, n_workers: int = 0, timeout: float | None = None) -> None:
        """Wait for workers of the current shape, and until all others have left."""
        await self._started()
        pool, deadline = self._pool, time.monotonic() + (parse_timedelta(timeout) or math.inf)
        while True:
            self._check_open()
            # Workers may have left since the last tick.
            now, current = (await self._head.identity() or {}).get("workers", {}), pool.current
            there = sum(address in now for job in current for address in job.workers)
            if there >= n_workers and all(job.shape == pool.desired[0] for job in pool.jobs):
                return
            coming = sum(job.shape.processes for job in current)
            if pool.is_stuck and coming < n_workers:
                raise DidNotStart(pool.fault)
            if time.monotonic() > deadline:
                warnings = self._lab_cluster.log.active_warnings
                raise TimeoutError(f"{there} of {n_workers} workers are there. {warnings}".strip())
            await asyncio.sleep(0.25)

    async def _close(self) -> None:
        self._closing = self._closing or asyncio.ensure_future(self._release_all())
        await asyncio.shield(self._closing)

    async def _release_all(self) -> None:
        self.status = Status.closing
        if self._adaptive:
            self._adaptive.stop()
        if tasks := [task for task in (self._starting, self._control_task) if task]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        await self._pool.close()
        if not self._lab_cluster.is_over:
            await asyncio.to_thread(self._lab_cluster.end)
        await self._head.close()
        for callback in self.periodic_callbacks.values():
            callback.stop()
        self.scheduler_info["workers"], self.status = {}, Status.closed

    def _set_desired(self, desired: tuple[Shape, int]) -> Any:
        self._check_open()

        def change() -> NoOpAwaitable:
            self._pool.desired = desired
            self._pool.try_again()
            self._control.wake()
            return NoOpAwaitable()

        # This runs on the cluster's own loop. Awaiting the result is optional.
        return change() if self.asynchronous else self.sync(change)

    def _check_open(self) -> None:
        if self._control.fatal_error or self.status in (Status.closing, Status.closed):
            raise LabyardError(
                self._control.fatal_error or f'Cluster "{self.name}" is closed. Make a new cluster.'
            )


def _desired(shape: Shape, **amounts: Any) -> tuple[Shape, int]:
    commands.job_command(shape, "", False)  # Raise for bad options now, in the caller.
    if (jobs := max(shape.in_jobs(**amounts), default=0)) > _MAX_JOBS:
        raise LabyardError(f"A cluster has at most {_MAX_JOBS} jobs. Make each one larger.")
    return shape, math.ceil(jobs)
