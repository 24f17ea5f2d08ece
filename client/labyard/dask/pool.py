"""Brings the jobs that there are to the number and the shape that are wanted, a round at a time."""

import asyncio
import math
import time
import uuid
from collections.abc import Mapping
from typing import Any

from labyard.dask import commands
from labyard.dask.job import Job, one_to_spare
from labyard.dask.journal import Journal
from labyard.dask.member import UNFIT
from labyard.dask.shape import Shape
from labyard.dask.tenancy import OVER, Tenancy
from labyard.errors import Refused
from labyard.models.clusters import Member

# The others hold no disk and no place in the queue until these have started.
_MOST_IN_THE_QUEUE = 4
_MOST_IN_ONE_ROUND = 8
_MOST_FAILURES = 3
_SECONDS_AFTER_A_REFUSAL = 30
_SECONDS_AFTER_A_FAILED_HAND_OVER = 10
_CONFLICT, _PORTALS_FAULT = 409, 500
_STILL_THERE = ("starting", "running", "stopping", "deleting")


class Pool:
    def __init__(
        self,
        tenancy: Tenancy,
        journal: Journal,
        shape: Shape,
        asking: Mapping[str, Any],
        checks: bool,
    ) -> None:
        self.aim = shape, 0
        """The shape and the number of jobs."""
        self.jobs: list[Job] = []
        self.fault = ""
        """Why no further job is asked for."""
        self._tenancy, self._journal, self._asking, self._checks = tenancy, journal, asking, checks
        self._failures, self._asks_again_at = 0, 0.0
        self._released: set[str | None] = set()
        self._unanswered: tuple[Shape, str] | None = None
        self._retiring: asyncio.Future[None] | None = None

    @property
    def current(self) -> list[Job]:
        """Those that count towards the aim."""
        return [job for job in self.jobs if not job.is_retiring and not self._is_outgoing(job)]

    @property
    def is_stuck(self) -> bool:
        """A refusal may pass once its own members have given their room back."""
        return bool(self.fault) and (self._asks_again_at == math.inf or not self._room_is_coming)

    @property
    def _room_is_coming(self) -> bool:
        return bool(self._released) or any(job.is_retiring for job in self.jobs)

    def try_again(self) -> None:
        self.fault, self._failures, self._asks_again_at = "", 0, 0.0
        self._journal.tell_while("fault", "")

    async def round(
        self,
        scheduler: Any,
        host: str,
        members: Mapping[str | None, Member],
        workers: Mapping[str, Any],
    ) -> None:
        """`members` are those beside the scheduler's, which has the address `host`."""
        for job in self.jobs:
            job.sees(members.get(job.run), workers)
        for job in list(self.jobs):
            if job.run not in members or job.member.state in OVER:
                await self._has_ended(job)
            elif loss := job.loss:
                await self._release(job)
                self._journal.tell(f"{job.name} is given up, and will be replaced. {loss}")
        await self._shed(scheduler)
        self._look_for_room(members)
        await self._ask(host)
        waiting = next((job.member for job in self.jobs if job.member.state == "waiting"), None)
        words = f"{waiting.name} waits for room. {waiting.detail}" if waiting else ""
        self._journal.tell_while("room", words)
        self._journal.tell_while("fault", self.fault)

    async def close(self) -> None:
        if self._retiring:
            self._retiring.cancel()
            await asyncio.wait([self._retiring])

    def _is_outgoing(self, job: Job) -> bool:
        return job.shape != self.aim[0] or job.is_about_to_be_displaced

    async def _has_ended(self, job: Job) -> None:
        if job.is_retiring:
            return
        run = await asyncio.to_thread(self._tenancy.lab.show_run, job.run)
        if job.has_joined:
            then = "" if self._is_outgoing(job) else ", and will be replaced"
            self._journal.tell(f"{job.name} has ended{then}. {run.detail}".strip())
            self._released.add(job.run)
        elif not run.ended_at:  # Its log is yet to come.
            return
        elif job.shape == self.aim[0]:
            words = f"The workers of {job.name} did not start."
            words = await asyncio.to_thread(self._tenancy.with_its_log, words, run)
            self._failures += 1
            if run.exit_status == UNFIT or self._failures >= _MOST_FAILURES:
                self.fault, self._asks_again_at = words, math.inf
            else:
                self._journal.tell(words)
        self.jobs.remove(job)

    async def _release(self, job: Job) -> None:
        await asyncio.to_thread(self._tenancy.lab.cancel_run, job.run)
        if job in self.jobs:
            self.jobs.remove(job)
            self._released.add(job.run)
            self._journal.note(f"{job.name} is given back.")

    async def _shed(self, scheduler: Any) -> None:
        wanted, current = self.aim[1], sorted(self.current, key=lambda job: job.worth, reverse=True)
        staying, going = current[:wanted], current[wanted:]
        if staying and all(job.has_joined for job in staying):
            self._failures = 0
        outgoing = [job for job in self.jobs if self._is_outgoing(job) and not job.is_retiring]
        going += await self._those_done(scheduler, outgoing, staying) if wanted else outgoing
        held, words = [job for job in outgoing if job not in going], ""
        has_no_room = staying and all(job.member.state == "waiting" for job in staying)
        if held and has_no_room and not (going or self._room_is_coming):
            # Their own room may be what the new ones wait for.
            going = one_to_spare(held)
            words = f"{held[0].name} stays until other workers can take its results." * (not going)
        self._journal.tell_while("results", words)
        for job in going:
            if not job.workers:
                await self._release(job)
        if self._retiring and not self._retiring.done():
            return
        if not (going := [job for job in going if job.workers]):
            self._journal.tell_while("hand-over", "")
        else:
            for job in going:
                job.is_retiring = True
            self._retiring = asyncio.ensure_future(self._retire(scheduler, going))

    async def _those_done(
        self, scheduler: Any, outgoing: list[Job], staying: list[Job]
    ) -> list[Job]:
        """One of another shape finishes its tasks first, which may fit no new worker."""
        # Results are handed over once all who can be there to take them are.
        can_take = any(job.workers for job in staying) and all(
            job.has_joined or job.member.state == "waiting" for job in staying
        )
        tasks = await scheduler.processing() if any(job.workers for job in outgoing) else {}
        idle = [job for job in outgoing if not any(map(tasks.get, job.workers))]
        if can_take:
            return [job for job in outgoing if job in idle or job.is_about_to_be_displaced]
        # A job's own count is only as new as its last heartbeat.
        seem_empty = [job for job in idle if not job.holds_results]
        addresses = [address for job in seem_empty for address in job.workers]
        keys = await scheduler.has_what(workers=addresses) if addresses else {}
        return [job for job in seem_empty if not any(map(keys.get, job.workers))]

    async def _retire(self, scheduler: Any, jobs: list[Job]) -> None:
        """All at once, so that no result moves to a worker that leaves next."""
        asked = {job: set(job.workers) for job in jobs}
        try:
            addresses = [address for of_one in asked.values() for address in of_one]
            await scheduler.retire_workers(workers=addresses, close_workers=True)
            left = set((await scheduler.identity(n_workers=-1))["workers"])
            for job, its_workers in asked.items():
                # With no job wanted there is nobody to take results, and Dask computes them anew.
                if not its_workers & left or not self.aim[1]:
                    await self._release(job)
        except Exception as error:  # The next round finds them as they are.
            self._journal.note(f"Workers were not retired: {error}")
        kept = [job for job in jobs if job in self.jobs]
        for job in kept:
            job.is_retiring = False
        words = f"{kept[0].name} stays: no other worker has taken its results." if kept else ""
        self._journal.tell_while("hand-over", words)
        await asyncio.sleep(_SECONDS_AFTER_A_FAILED_HAND_OVER if kept else 0)

    def _look_for_room(self, members: Mapping[str | None, Member]) -> None:
        leaving = {run for run, one in members.items() if one.state in _STILL_THERE}
        if self._released - leaving and self._asks_again_at < math.inf:
            self._asks_again_at = 0
        self._released &= leaving

    async def _ask(self, host: str) -> None:
        if self._asks_again_at < math.inf and len(self.current) >= self.aim[1]:
            self.fault = ""
        for _ in range(_MOST_IN_ONE_ROUND):
            if not self._unanswered and not self._wants_another():
                return
            # The lab may have made a job of which no answer came, and then tells of that one.
            shape, key = self._unanswered = self._unanswered or (self.aim[0], str(uuid.uuid4()))
            fields = {**shape.spec, **self._asking, **commands.of_a_job(shape, host, self._checks)}
            grow, name = self._tenancy.lab.grow_cluster, self._tenancy.name
            try:
                grown = await asyncio.to_thread(grow, name, idempotency_key=key, **fields)
            except Refused as refusal:
                self._unanswered = None
                if self.aim[0] is shape:
                    is_passing = refusal.status == _CONFLICT or refusal.status >= _PORTALS_FAULT
                    self.fault = f"The lab refuses a further job. {refusal}"
                    pause = _SECONDS_AFTER_A_REFUSAL if is_passing else math.inf
                    self._asks_again_at = time.monotonic() + pause
                return
            self._unanswered = None
            [member] = [one for one in grown.members if one.name in grown.added]
            self.jobs.append(Job(str(member.run), shape, member))
            self.fault = ""
            self._journal.note(
                f"{member.name} is asked for, with {member.size}, as run {member.run}."
            )

    def _wants_another(self) -> bool:
        return (
            len(self.current) < self.aim[1]
            and time.monotonic() >= self._asks_again_at
            and sum(bool(job.member.queue_place) for job in self.jobs) < _MOST_IN_THE_QUEUE
        )
