"""One job, as the portal and the scheduler last saw it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Any

from labyard.dask.shape import Shape
from labyard.models.clusters import Member

# A nanny restarts its worker well within this.
_SECONDS_WITHOUT_A_WORKER = 120
_TIME_TO_HAND_OVER = timedelta(minutes=2)


@dataclass(eq=False)
class Job:
    run: str
    shape: Shape
    member: Member
    workers: dict[str, Any] = field(default_factory=dict)
    """What the scheduler says of each, by address."""
    whole_at: float | None = None
    """When all its workers were last seen."""
    had_no_end: bool = False
    is_retiring: bool = False

    def sees(self, member: Member | None, workers: Mapping[str, Any]) -> None:
        self.member = member or self.member
        self.workers = {
            key: one for key, one in workers.items() if one["host"] == self.member.address
        }
        if len(self.workers) >= self.shape.processes:
            self.whole_at = time.monotonic()
        # The lab tells whoever takes a short gap its end together with the room.
        self.had_no_end |= self.member.state in ("starting", "running") and not self.member.stops_at

    @property
    def name(self) -> str:
        return self.member.name

    @property
    def has_joined(self) -> bool:
        return self.whole_at is not None

    @property
    def is_busy(self) -> bool:
        return self._tasks("executing", "long-running", "ready", "constrained") > 0

    @property
    def holds_results(self) -> bool:
        return self._tasks("memory") > 0

    @property
    def held_bytes(self) -> int:
        metrics = [one["metrics"] for one in self.workers.values()]
        spilled = sum(one.get("spilled_bytes", {}).get("memory", 0) for one in metrics)
        return int(spilled + sum(one.get("managed_bytes", 0) for one in metrics))

    @property
    def worth(self) -> tuple[bool, bool, bool, int]:
        """The lowest is the cheapest to give up."""
        return self.member.state != "waiting", self.has_joined, self.is_busy, self.held_bytes

    @property
    def loss(self) -> str:
        """Why it is of no more use. On a silent machine its workers may still be at work."""
        if self.member.state == "unknown" and not self.workers:
            return f"Its machine, {self.member.machine}, does not answer."
        if self.whole_at and time.monotonic() - self.whole_at > _SECONDS_WITHOUT_A_WORKER:
            return "A worker of it has left the scheduler."
        return ""

    @property
    def is_about_to_be_displaced(self) -> bool:
        """One that was let into a short gap works to its end: its successor might get the same."""
        end = self.member.stops_at
        return bool(
            self.had_no_end and end and end - datetime.now(timezone.utc) < _TIME_TO_HAND_OVER
        )

    def _tasks(self, *states: str) -> int:
        counts = [one["metrics"].get("task_counts", {}) for one in self.workers.values()]
        return sum(count.get(state, 0) for count in counts for state in states)


def one_to_spare(jobs: Sequence[Job]) -> list[Job]:
    """The cheapest, if it is idle and the others have the memory for all results."""
    cheapest, *others = sorted(jobs, key=lambda job: job.worth)
    # Dask begins to spill a little above half.
    room = sum(job.shape.memory_bytes for job in others) / 2
    fits = others and sum(job.held_bytes for job in jobs) <= room
    return [cheapest] if fits and not cheapest.is_busy else []
