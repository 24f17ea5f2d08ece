"""One job, as the portal and the scheduler last saw it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Any

from labyard.dask.shape import Shape
from labyard.models import Member

# A nanny restarts its worker well within this.
_SECONDS_WITHOUT_A_WORKER = 120
_TIME_TO_HAND_OVER = timedelta(minutes=2)


@dataclass(eq=False)
class Job:
    run: str
    shape: Shape
    member: Member
    workers: dict[str, Any] = field(default_factory=dict)
    """The scheduler's information on each worker, by address."""
    complete_at: float | None = None
    """When all its workers were last seen."""
    had_no_deadline: bool = False
    is_retiring: bool = False

    def update(self, member: Member | None, workers: Mapping[str, Any]) -> None:
        self.member = member or self.member
        self.workers = {
            key: worker for key, worker in workers.items() if worker["host"] == self.member.address
        }
        if len(self.workers) >= self.shape.processes:
            self.complete_at = time.monotonic()
        # A job that is backfilled into a short gap knows its deadline from the start.
        self.had_no_deadline |= (
            self.member.state in ("starting", "running") and not self.member.stops_at
        )

    @property
    def name(self) -> str:
        return self.member.name

    @property
    def has_joined(self) -> bool:
        return self.complete_at is not None

    @property
    def is_busy(self) -> bool:
        return self._tasks("executing", "long-running", "ready", "constrained") > 0

    @property
    def holds_results(self) -> bool:
        return self._tasks("memory") > 0

    @property
    def held_bytes(self) -> int:
        metrics = [worker["metrics"] for worker in self.workers.values()]
        spilled = sum(worker.get("spilled_bytes", {}).get("memory", 0) for worker in metrics)
        return int(spilled + sum(worker.get("managed_bytes", 0) for worker in metrics))

    @property
    def keep_priority(self) -> tuple[bool, bool, bool, int]:
        """The job with the lowest value is the cheapest to release."""
        return self.member.state != "waiting", self.has_joined, self.is_busy, self.held_bytes

    @property
    def loss(self) -> str:
        """Why the job is lost, if it is. Workers on a silent machine may still be working."""
        if self.member.state == "unknown" and not self.workers:
            return f'Its machine, "{self.member.machine}", does not answer.'
        if self.complete_at and time.monotonic() - self.complete_at > _SECONDS_WITHOUT_A_WORKER:
            return "One of its workers has left the scheduler."
        return ""

    @property
    def is_about_to_be_preempted(self) -> bool:
        """A backfilled job runs until its deadline, since its successor might get the same gap."""
        end = self.member.stops_at
        return bool(
            self.had_no_deadline and end and end - datetime.now(timezone.utc) < _TIME_TO_HAND_OVER
        )

    def _tasks(self, *states: str) -> int:
        counts = [worker["metrics"].get("task_counts", {}) for worker in self.workers.values()]
        return sum(count.get(state, 0) for count in counts for state in states)


def spare_job(jobs: Sequence[Job]) -> list[Job]:
    """Return the cheapest job, if it is idle and the others have memory for all results."""
    cheapest, *others = sorted(jobs, key=lambda job: job.keep_priority)
    # Dask begins to spill a little above half.
    capacity = sum(job.shape.memory_bytes for job in others) / 2
    fits = others and sum(job.held_bytes for job in jobs) <= capacity
    return [cheapest] if fits and not cheapest.is_busy else []
