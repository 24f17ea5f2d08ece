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
from labyard.dask.adaptive import AdaptingJobs, bounds
from labyard.dask.head import Head
from labyard.dask.journal import Journal
from labyard.dask.pool import Pool
from labyard.dask.shape import Shape
from labyard.dask.tenancy import Tenancy
from labyard.dask.tending import Tending
from labyard.errors import DidNotStart, LabyardError
from labyard.fields import Duration, Size

_MOST_JOBS = 255


class LabyardCluster(Cluster):
    """A Dask scheduler and its workers, in a cluster of the lab that lasts as long as this does.

    A job is one member, with `cores` and `memory` for its `processes` workers. A job also takes
    `python`, `job_script_prologue`, `variables`, `resources`, `worker_options`, and the fields of
    a spec, such as `image`, `gpus`, `disk` and `machine`. `reshape` changes any of those.

    The lab stops it once this process has not been heard for `keep_alive`. `lab` is a
    `labyard.Client`, in place of the one that `labyard login` or the variables give.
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
        aim = _aim(shape, workers=n_workers)
        asking = {"queue": queue, "priority": priority}
        self._fields = {
            **{"cpus": scheduler_cores, "memory": scheduler_memory, "datasets": datasets},
            **{name: job.get(name) for name in ("image", "architecture")},
            **{"layout": layout, "duration": duration, "keep_alive": keep_alive or "0s", **asking},
            **commands.of_the_scheduler(shape, scheduler_options or {}, check_versions),
        }
        self._journal = Journal()
        self._tenancy = Tenancy(lab, name, self._journal)
        self._head = Head(self._tenancy, self._journal)
        self._pool = Pool(self._tenancy, self._journal, shape, asking, check_versions)
        self._pool.aim, self._asynchronous = aim, asynchronous
        self._starting: asyncio.Future[None] | None = None
        self._tending: asyncio.Future[None] | None = None
        self._closing: asyncio.Future[None] | None = None
        self._rounds = Tending(self, self._tenancy, self._head, self._pool, self._journal)
        loop = loop or (IOLoop.current() if asynchronous else None)
        super().__init__(asynchronous=asynchronous, loop=loop, name=self._tenancy.name)
        if not asynchronous:
            self._loop_runner.start()
            try:
                self.sync(self._started)
            except BaseException:  # Ctrl-C in the queue, too.
                self.close()
                raise

    def scale(
        self,
        n: int | None = None,
        jobs: int | None = None,
        memory: Size | None = None,
        cores: float | None = None,
    ) -> Any:
        """To the fewest jobs that have so many workers, so much memory and so many cores."""
        return self._aim_at(
            _aim(self._pool.aim[0], workers=n, jobs=jobs, memory=memory, cores=cores)
        )

    def reshape(self, n_workers: int | None = None, *, jobs: int | None = None, **job: Any) -> Any:
        """Jobs of this shape take over from the present ones, and are handed their results.

        What is left out stays as it is, also the number of jobs.
        """
        shape, so_far = self._pool.aim[0].but(job), self._pool.aim[1]
        if self._adaptive and self._adaptive.state != "stopped":
            bounds(shape, *self._adaptive.limits)
        jobs = so_far if n_workers is None and jobs is None else jobs
        return self._aim_at(_aim(shape, workers=n_workers, jobs=jobs))

    def adapt(  # type: ignore[override]
        self, minimum: int = 0, maximum: float = math.inf, **options: Any
    ) -> AdaptingJobs:
        """Also takes `minimum_jobs`, `maximum_cores`, `maximum_memory` and their like, and
        Dask's `interval`, `wait_count` and `target_duration`.
        """
        least, most = (
            {"workers": workers}
            | {unit: options.pop(f"{end}_{unit}", None) for unit in ("jobs", "cores", "memory")}
            for end, workers in (("minimum", minimum), ("maximum", maximum))
        )
        if unknown := options.keys() - {"interval", "wait_count", "target_duration"}:
            raise LabyardError(f"{min(unknown)} is no option of adapt.")
        shape, so_far = self._pool.aim
        low, high = bounds(shape, least, most)
        self._aim_at(_aim(shape, jobs=min(max(so_far, low), high)))
        if self._adaptive:
            self._adaptive.stop()
        self._adaptive = adaptive = AdaptingJobs(self, self._pool, least, most, **options)
        return adaptive

    def get_logs(
        self, cluster: bool = True, scheduler: bool = True, workers: bool | Iterable[str] = True
    ) -> Any:
        """All that each has printed. Workers' are by job, which either's name picks."""
        self._must_be_open()
        runs = {"Scheduler": self._head.run} if scheduler else {}
        named = set() if isinstance(workers, bool) else set(workers)
        for job in list(self._pool.jobs):
            names = {job.name, *job.workers, *(one["name"] for one in job.workers.values())}
            if workers is True or named & names:
                runs[job.name] = job.run

        def fetch() -> Logs:
            own = {"Cluster": "\n".join(self._journal.lines)} if cluster else {}
            texts = own | {name: self._tenancy.lab.run_log(run) for name, run in runs.items()}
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
        """A page of the portal, which lets only the owner through."""
        return self._head.dashboard_link

    @property
    def scheduler_address(self) -> str:
        """It means something only in this process."""
        return self._head.address

    @property
    def workers(self) -> dict[str, str]:
        """The job of each worker that has been asked for, by the worker's name."""
        jobs = list(self._pool.jobs)
        return {f"{x.name}-{n}": x.name for x in jobs for n in range(x.shape.processes)}

    def __await__(self) -> Generator[Any, None, "LabyardCluster"]:
        yield from self._started().__await__()
        return self

    async def _started(self) -> None:
        self._must_be_open()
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
        self._tending = asyncio.ensure_future(self._tend())

    async def _tend(self) -> None:
        await self._rounds.run()
        if self._rounds.last_words:
            self._closing = self._closing or asyncio.ensure_future(self._give_all_back())

    async def _wait_for_workers(self, n_workers: int = 0, timeout: float | None = None) -> None:
        """Only those of the present shape count, and the others must have gone."""
        await self._started()
        pool, deadline = self._pool, time.monotonic() + (parse_timedelta(timeout) or math.inf)
        while True:
            self._must_be_open()
            # The last round may have seen some that have left since.
            now, current = (await self._head.identity() or {}).get("workers", {}), pool.current
            there = sum(address in now for job in current for address in job.workers)
            if there >= n_workers and all(job.shape == pool.aim[0] for job in pool.jobs):
                return
            coming = sum(job.shape.processes for job in current)
            if pool.is_stuck and coming < n_workers:
                raise DidNotStart(pool.fault)
            if time.monotonic() > deadline:
                words = f"{there} of {n_workers} workers are there. {self._journal.troubles}"
                raise TimeoutError(words.strip())
            await asyncio.sleep(0.25)

    async def _close(self) -> None:
        self._closing = self._closing or asyncio.ensure_future(self._give_all_back())
        await asyncio.shield(self._closing)

    async def _give_all_back(self) -> None:
        self.status = Status.closing
        if self._adaptive:
            self._adaptive.stop()
        if tasks := [task for task in (self._starting, self._tending) if task]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        await self._pool.close()
        if not self._tenancy.is_over:
            await asyncio.to_thread(self._tenancy.end)
        await self._head.close()
        for callback in self.periodic_callbacks.values():
            callback.stop()
        self.scheduler_info["workers"], self.status = {}, Status.closed

    def _aim_at(self, aim: tuple[Shape, int]) -> Any:
        self._must_be_open()

        def change() -> NoOpAwaitable:
            self._pool.aim = aim
            self._pool.try_again()
            self._rounds.wake()
            return NoOpAwaitable()

        # On the cluster's own loop. Asynchronous callers may await it, and need not.
        return change() if self.asynchronous else self.sync(change)

    def _must_be_open(self) -> None:
        if self._rounds.last_words or self.status in (Status.closing, Status.closed):
            raise LabyardError(
                self._rounds.last_words or f"{self.name} is closed. Make a new cluster."
            )


def _aim(shape: Shape, **amounts: Any) -> tuple[Shape, int]:
    commands.of_a_job(shape, "", False)  # It refuses bad options while the caller is there.
    if (jobs := max(shape.in_jobs(**amounts), default=0)) > _MOST_JOBS:
        raise LabyardError(f"A cluster has at most {_MOST_JOBS} jobs. Make each one larger.")
    return shape, math.ceil(jobs)
