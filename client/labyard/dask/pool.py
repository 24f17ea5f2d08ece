"""Brings the jobs to the desired number and shape, one tick at a time."""

import asyncio
import math
import time
import uuid
from collections.abc import Mapping
from typing import Any

from labyard.dask import commands
from labyard.dask.job import Job, spare_job
from labyard.dask.lab_cluster import ENDED_STATES, LabCluster
from labyard.dask.member import UNUSABLE_PYTHON
from labyard.dask.shape import Shape
from labyard.errors import Refused
from labyard.models import Member

# Further jobs get no disk and no place in the queue until the queued ones have started.
_MAX_QUEUED_JOBS = 4
_MAX_JOBS_PER_TICK = 8
_MAX_FAILURES = 3
_SECONDS_AFTER_A_REFUSAL = 30
_SECONDS_AFTER_A_FAILED_HAND_OVER = 10
_CONFLICT, _SERVER_ERROR = 409, 500
_STILL_THERE = ("starting", "running", "stopping", "deleting")


class Pool:
    def __init__(
        self, lab_cluster: LabCluster, shape: Shape, queue_options: Mapping[str, Any], checks: bool
    ) -> None:
        self.desired = shape, 0
        """The shape and the number of jobs."""
        self.jobs: list[Job] = []
        self.fault = ""
        """Why no more jobs are requested."""
        self._lab_cluster, self._log = lab_cluster, lab_cluster.log
        self._queue_options, self._checks = queue_options, checks
        self._failures, self._retry_at = 0, 0.0
        self._released: set[str | None] = set()
        self._unanswered: tuple[Shape, str] | None = None
        self._retiring: asyncio.Future[None] | None = None

    @property
    def current(self) -> list[Job]:
        """The jobs that count towards the desired number."""
        return [job for job in self.jobs if not job.is_retiring and not self._is_outgoing(job)]

    @property
    def is_stuck(self) -> bool:
        """A refusal may be temporary while the cluster's own members release their resources."""
        return bool(self.fault) and (self._retry_at == math.inf or not self._is_releasing)

    @property
    def _is_releasing(self) -> bool:
        return bool(self._released) or any(job.is_retiring for job in self.jobs)

    def try_again(self) -> None:
        self.fault, self._failures, self._retry_at = "", 0, 0.0
        self._log.warn_once("fault", "")

    async def tick(
        self,
        scheduler: Any,
        host: str,
        members: Mapping[str | None, Member],
        workers: Mapping[str, Any],
    ) -> None:
        """Update the jobs. `members` excludes the scheduler, whose address is `host`."""
        for job in self.jobs:
            job.update(members.get(job.run), workers)
        for job in list(self.jobs):
            if job.run not in members or job.member.state in ENDED_STATES:
                await self._handle_ended(job)
            elif loss := job.loss:
                await self._release(job)
                self._log.warn(f'Job "{job.name}" is given up, and will be replaced. {loss}')
        await self._scale_down(scheduler)
        self._retry_after_release(members)
        await self._scale_up(host)
        waiting = next((job.member for job in self.jobs if job.member.state == "waiting"), None)
        message = f'Job "{waiting.name}" is queued. {waiting.detail}' if waiting else ""
        self._log.warn_once("queue", message)
        self._log.warn_once("fault", self.fault)

    async def close(self) -> None:
        if self._retiring:
            self._retiring.cancel()
            await asyncio.wait([self._retiring])

    def _is_outgoing(self, job: Job) -> bool:
        return job.shape != self.desired[0] or job.is_about_to_be_preempted

    async def _handle_ended(self, job: Job) -> None:
        if job.is_retiring:
            return
        run = await asyncio.to_thread(self._lab_cluster.lab.show_run, job.run)
        if job.has_joined:
            then = "" if self._is_outgoing(job) else ", and will be replaced"
            self._log.warn(f'Job "{job.name}" has ended{then}. {run.detail}'.strip())
            self._released.add(job.run)
        elif not run.ended_at:  # The rest of its log has not arrived yet.
            return
        elif job.shape == self.desired[0]:
            message = f'The workers of "{job.name}" did not start.'
            message = await asyncio.to_thread(self._lab_cluster.with_log, message, run)
            self._failures += 1
            if run.exit_status == UNUSABLE_PYTHON or self._failures >= _MAX_FAILURES:
                self.fault, self._retry_at = message, math.inf
            else:
                self._log.warn(message)
        self.jobs.remove(job)

    async def _release(self, job: Job) -> None:
        await asyncio.to_thread(self._lab_cluster.lab.cancel_run, job.run)
        if job in self.jobs:
            self.jobs.remove(job)
            self._released.add(job.run)
            self._log.info(f'Job "{job.name}" is released.')

    async def _scale_down(self, scheduler: Any) -> None:
        wanted = self.desired[1]
        current = sorted(self.current, key=lambda job: job.keep_priority, reverse=True)
        staying, going = current[:wanted], current[wanted:]
        if staying and all(job.has_joined for job in staying):
            self._failures = 0
        outgoing = [job for job in self.jobs if self._is_outgoing(job) and not job.is_retiring]
        going += await self._ready_to_retire(scheduler, outgoing, staying) if wanted else outgoing
        held, message = [job for job in outgoing if job not in going], ""
        all_are_queued = staying and all(job.member.state == "waiting" for job in staying)
        if held and all_are_queued and not (going or self._is_releasing):
            # The new jobs may be waiting for the resources of the old ones.
            going = spare_job(held)
            if not going:
                message = f'Job "{held[0].name}" stays until other workers can take its results.'
        self._log.warn_once("results", message)
        for job in going:
            if not job.workers:
                await self._release(job)
        if self._retiring and not self._retiring.done():
            return
        if not (going := [job for job in going if job.workers]):
            self._log.warn_once("hand-over", "")
        else:
            for job in going:
                job.is_retiring = True
            self._retiring = asyncio.ensure_future(self._retire(scheduler, going))

    async def _ready_to_retire(
        self, scheduler: Any, outgoing: list[Job], staying: list[Job]
    ) -> list[Job]:
        """A job of an old shape finishes its tasks first, since they may fit no new worker."""
        # Move results only after every new job that is not queued has joined.
        can_take = any(job.workers for job in staying) and all(
            job.has_joined or job.member.state == "waiting" for job in staying
        )
        tasks = await scheduler.processing() if any(job.workers for job in outgoing) else {}
        idle = [job for job in outgoing if not any(map(tasks.get, job.workers))]
        if can_take:
            return [job for job in outgoing if job in idle or job.is_about_to_be_preempted]
        # A job's own count is only as new as its last heartbeat.
        seem_empty = [job for job in idle if not job.holds_results]
        addresses = [address for job in seem_empty for address in job.workers]
        keys = await scheduler.has_what(workers=addresses) if addresses else {}
        return [job for job in seem_empty if not any(map(keys.get, job.workers))]

    async def _retire(self, scheduler: Any, jobs: list[Job]) -> None:
        """Retire the jobs together, so that no result moves to a worker that leaves next."""
        asked = {job: set(job.workers) for job in jobs}
        try:
            addresses = [address for workers in asked.values() for address in workers]
            await scheduler.retire_workers(workers=addresses, close_workers=True)
            left = set((await scheduler.identity(n_workers=-1))["workers"])
            for job, workers in asked.items():
                # With zero desired jobs nobody can take the results, and Dask recomputes them.
                if not workers & left or not self.desired[1]:
                    await self._release(job)
        except Exception as error:  # The next tick tries again.
            self._log.info(f"Workers were not retired: {error}")
        kept = [job for job in jobs if job in self.jobs]
        for job in kept:
            job.is_retiring = False
        message = (
            f'Job "{kept[0].name}" stays: no other worker has taken its results.' if kept else ""
        )
        self._log.warn_once("hand-over", message)
        await asyncio.sleep(_SECONDS_AFTER_A_FAILED_HAND_OVER if kept else 0)

    def _retry_after_release(self, members: Mapping[str | None, Member]) -> None:
        leaving = {run for run, member in members.items() if member.state in _STILL_THERE}
        if self._released - leaving and self._retry_at < math.inf:
            self._retry_at = 0
        self._released &= leaving

    async def _scale_up(self, host: str) -> None:
        if self._retry_at < math.inf and len(self.current) >= self.desired[1]:
            self.fault = ""
        for _ in range(_MAX_JOBS_PER_TICK):
            if not self._unanswered and not self._wants_another():
                return
            # If a request got no response, repeat its key: the lab may have created that job.
            shape, key = self._unanswered = self._unanswered or (self.desired[0], str(uuid.uuid4()))
            command = commands.job_command(shape, host, self._checks)
            fields = {**shape.spec, **self._queue_options, **command}
            grow, name = self._lab_cluster.lab.grow_cluster, self._lab_cluster.name
            try:
                grown = await asyncio.to_thread(grow, name, idempotency_key=key, **fields)
            except Refused as refusal:
                self._unanswered = None
                if self.desired[0] is shape:
                    is_temporary = refusal.status == _CONFLICT or refusal.status >= _SERVER_ERROR
                    self.fault = f"The lab refuses another job. {refusal}"
                    pause = _SECONDS_AFTER_A_REFUSAL if is_temporary else math.inf
                    self._retry_at = time.monotonic() + pause
                return
            self._unanswered = None
            [member] = [added for added in grown.members if added.name in grown.added]
            self.jobs.append(Job(str(member.run), shape, member))
            self.fault = ""
            self._log.info(
                f'Job "{member.name}" is requested, with {member.size}, as run {member.run}.'
            )

    def _wants_another(self) -> bool:
        return (
            len(self.current) < self.desired[1]
            and time.monotonic() >= self._retry_at
            and sum(bool(job.member.queue_place) for job in self.jobs) < _MAX_QUEUED_JOBS
        )
