"""The quotas that hold for someone, and what counts against them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from sqlalchemy import bindparam
from sqlmodel import Session, col, func, select

from backend.allocator import model
from backend.allocator.quota import Allowance, Amount, Quota
from backend.protocol.quantities import show_duration, show_size
from backend.protocol.spec import WHOLE_CARD, Spec
from backend.services.errors import Conflict, Forbidden
from backend.services.kept import reading
from backend.services.lab import Lab
from backend.services.people.records import group_names_of
from backend.store import tables
from backend.store.tables import Environment, Lease, Membership, Person

AT_ONCE: tuple[Amount, ...] = ("cpu_millis", "memory_bytes", "gpu_millis")

_HOUR = timedelta(hours=1)

_HOLDING = select(tables.Quota).where(
    func.coalesce(col(tables.Quota.until) > bindparam("now"), True)
)


@dataclass(frozen=True)
class Excess:
    words: str
    is_timeless: bool
    """No other start would help."""


@dataclass
class Rule:
    """A person's own quota, or that of one of their groups."""

    lab: Lab
    session: Session
    whose: str
    people: Any
    """The ids of those whose guarantees count."""
    rows: list[tables.Quota]
    """The first that names a limit sets it, for as long as that row holds."""
    but_for: Collection[str]

    def over_time(self, limit: str) -> list[tuple[datetime | None, Any]]:
        named = [(row.until, getattr(row.limits, limit)) for row in self.rows]
        return [*(pair for pair in named if pair[1] is not None), (None, None)]

    def most(self, limit: str) -> Any:
        return self.over_time(limit)[0][1]

    @cached_property
    def leases(self) -> list[model.Lease]:
        theirs = col(Lease.person_id).in_(self.people) & col(Lease.id).not_in(self.but_for)
        return list(reading.leases(self.lab, self.session, theirs))

    @property
    def gpu_hours(self) -> float:
        now = self.lab.now()
        return (
            sum(
                (one.guaranteed_until - max(now, one.starts_at)) / _HOUR * one.gpu_millis
                for one in self.leases
                if one.purpose == "reservation" and one.guaranteed_until > now
            )
            / WHOLE_CARD
        )

    @cached_property
    def disks(self) -> list[int]:
        """The size of each. One that waits to be made counts too."""
        theirs = select(col(Environment.spec)).where(col(Environment.owner_id).in_(self.people))
        present = theirs.where(col(Environment.delete_asked_at).is_(None))
        return [spec.disk_bytes for spec in self.session.exec(present)]


class Quotas:
    """Reads each rule's use once, so make a new one after a change."""

    def __init__(self, lab: Lab, session: Session, but_for: Collection[str] = ()) -> None:
        """`but_for` are leases that are not counted."""
        self._lab, self._session, self._but_for = lab, session, but_for
        holding = session.exec(_HOLDING, params={"now": lab.now()})
        self._rows = sorted(holding, key=lambda row: (not row.person_id, not row.until))
        self._rules: dict[str, Rule] = {}

    def rules(self, person: Person) -> list[Rule]:
        own = [row for row in self._rows if not row.group and row.person_id in (None, person.id)]
        found = [self._rule(person.id, "your quota", [person.id], own)] if own else []
        limited = {row.group for row in self._rows if row.group}
        for group in sorted(limited and limited & group_names_of(self._session, person)):
            members = select(Membership.person_id).where(Membership.folded_name == group)
            rows = [row for row in self._rows if row.group == group]
            found.append(self._rule(f"@{group}", f"the quota of @{group}", members, rows))
        return found

    def of(self, person: Person) -> Quota:
        rules = self.rules(person)
        allowances = [
            Allowance(rule.whose, what, rule.over_time(what), rule.leases)
            for rule in rules
            for what in AT_ONCE
            if len(rule.over_time(what)) > 1
        ]
        lengths = [rule.most("longest_seconds") for rule in rules]
        longest = min((timedelta(seconds=one) for one in lengths if one), default=timedelta.max)
        return Quota(allowances, longest)

    def must_allow_priority(self, person: Person, priority: int) -> None:
        highest = max((rule.most("priority") or 0 for rule in self.rules(person)), default=0)
        if priority > highest:
            raise Forbidden(
                f"priority may be at most {highest} for you. An admin can allow more.",
                field="priority",
            )

    def must_allow_disks(self, person: Person) -> None:
        """Of those that they have, the new one included."""
        for rule in self.rules(person):
            step = "Delete an environment first, or ask an admin"
            if (most := rule.most("disks")) is not None and len(rule.disks) > most:
                raise _over_quota(f"{rule.whose} is {most} disk{'s' * (most != 1)} kept. {step}")
            if (most := rule.most("disk_bytes")) is not None and sum(rule.disks) > most:
                amounts = f"{show_size(most)} of disks, and this makes {show_size(sum(rule.disks))}"
                raise _over_quota(f"{rule.whose} is {amounts}. {step}")

    def against_booking(
        self, person: Person, spec: Spec, spans: Sequence[tuple[datetime, datetime]]
    ) -> Excess | None:
        """If they may not book this beside what they have."""
        quota, now = self.of(person), self._lab.now()
        if any(end - start > quota.longest for start, end in spans):
            return Excess(f"Your quota is {show_duration(quota.longest)} for one lease.", True)
        hours = sum((end - max(now, start) for start, end in spans), timedelta(0)) / _HOUR
        for rule in self.rules(person):
            if spec.gpus and (most := rule.most("gpu_hours")) is not None:
                booked = rule.gpu_hours + hours * spec.gpu_millis / WHOLE_CARD
                if booked > most + 1e-6:
                    total = f"This makes {booked:.4g} GPU-hours booked ahead"
                    return Excess(f"{total}, and {rule.whose} is {most:g}.", True)
        for start, end in spans:
            if reason := quota.allows(spec, max(now, start), end).reason:
                return Excess(f"With your other guarantees then it is too much: {reason}.", False)
        return None

    def _rule(self, key: str, whose: str, people: Any, rows: list[tables.Quota]) -> Rule:
        rule = Rule(self._lab, self._session, whose, people, rows, self._but_for)
        return self._rules.setdefault(key, rule)


def _over_quota(words: str) -> Conflict:
    return Conflict(f"{words[0].upper()}{words[1:]}.", "over_quota")
