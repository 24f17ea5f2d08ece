"""For how long a quota allows a guarantee. Borrowed room counts for nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from math import inf
from typing import Literal

from backend.allocator import holds
from backend.allocator.calendar import moment, tick
from backend.allocator.model import Lease
from backend.protocol.quantities import show_cpus, show_gpus, show_size
from backend.protocol.spec import Spec

Amount = Literal["cpu_millis", "memory_bytes", "gpu_millis"]


@dataclass(frozen=True)
class Allowance:
    """How much of one thing a person, or a group together, may be guaranteed at once."""

    whose: str
    """As in "your quota"."""
    what: Amount
    limits: Sequence[tuple[datetime | None, int | None]]
    """Each until its time, and the last for good. None is no limit."""
    leases: list[Lease] = field(default_factory=list)

    def steps(self, wanted: Spec | Lease, start: datetime) -> Iterator[tuple[float, int | None]]:
        """Each instant of change, with the limit that is passed from then on, if one is."""
        is_asked = isinstance(wanted, Spec) and self.what == "memory_bytes"
        first, amount = (
            tick(start),
            getattr(wanted, "leased_memory_bytes" if is_asked else self.what),
        )
        changes = defaultdict(int, {first: 0})
        for lease, since, until in (h for one in self.leases for h in holds.guaranteed(one)):
            if until > first and lease.id != getattr(wanted, "id", None):
                changes[max(since, first)] += getattr(lease, self.what)
                changes[until] -= getattr(lease, self.what)
        ends = [(tick(until) if until else inf, most) for until, most in self.limits]
        held = 0
        for instant in sorted({*changes, *(end for end, _ in ends if first < end < inf)}):
            held += changes[instant]
            most = next(most for end, most in ends if instant < end)
            yield instant, most if amount and most is not None and held + amount > most else None

    def in_words(self, most: int) -> str:
        amount = {
            "cpu_millis": show_cpus(most),
            "memory_bytes": f"{show_size(most)} of memory",
            "gpu_millis": show_gpus(most),
        }
        return f"{self.whose} is {amount[self.what]} at once"


@dataclass(frozen=True)
class Bound:
    until: datetime
    reason: str = ""
    """Empty if the quota allows all that was asked."""


@dataclass(frozen=True)
class Quota:
    allowances: Sequence[Allowance] = ()
    longest: timedelta = timedelta.max

    def allows(self, wanted: Spec | Lease, start: datetime, end: datetime) -> Bound:
        """Of the limits on what is held at once. A lease that is counted already is left out."""
        bound = Bound(end)
        for allowance in self.allowances:
            for instant, most in allowance.steps(wanted, start):
                if most is not None and instant < tick(bound.until):
                    bound = Bound(moment(instant), allowance.in_words(most))
        return bound

    def opens(self, spec: Spec, start: datetime, length: timedelta) -> datetime | None:
        """The first time from `start` at which it allows this for that long."""
        instants = {at for one in self.allowances for at, _ in one.steps(spec, start)}
        blocked_until = start
        for at in map(moment, sorted({tick(start), *instants})):
            if at >= blocked_until:
                bound = self.allows(spec, at, at + length)
                if not bound.reason:
                    return at
                blocked_until = bound.until
        return None

    def hold(self, lease: Lease) -> None:
        """Count a new lease in what is decided next."""
        for leases in {id(one.leases): one.leases for one in self.allowances}.values():
            leases.append(lease)
