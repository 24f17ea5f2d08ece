"""An owner extends a guarantee, and an admin overrides its end."""

from datetime import datetime
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import Field
from sqlmodel import Session

from backend.protocol.amounts import LONGEST, Duration
from backend.protocol.quantities import show_duration
from backend.protocol.times import show_time
from backend.services.accounts.notifications import when
from backend.services.accounts.transactions import write_transaction
from backend.services.core import Actor, Conflict, Description, Invalid, Lab
from backend.services.core.spans import TypedTime, Zoned, read_time
from backend.services.fleet.allocations import Allocation
from backend.services.scheduler import extension
from backend.services.scheduler.rejections import rfc3339
from backend.services.workloads.environments import records
from backend.services.workloads.environments.records import with_reason
from backend.services.workloads.environments.view import EnvironmentView, view_of


class Extension(Zoned):
    """Without either field, it is extended by the default duration, or as far as possible."""

    duration: Duration | None = None
    """How much time to add."""
    until: TypedTime | None = None
    """The new end of the guarantee."""

    def must_name_one_end(self) -> None:
        if self.duration and self.until is not None:
            raise Invalid(
                "until and duration cannot both be given. Give one of them.", field="until"
            )

    def end(self, lab: Lab, since: datetime, zone: ZoneInfo) -> datetime:
        end = since + (self.duration or lab.settings.environments.default_duration)
        if self.until is not None:
            end = read_time("until", self.until, zone, lab.now())
        if end > lab.now() + LONGEST:
            raise Invalid(f"A guarantee can end at most {show_duration(LONGEST)} from now.")
        return end

    def grant(
        self, lab: Lab, session: Session, actor: Actor, name: str, gang: list[Allocation]
    ) -> str:
        """Extend all of `gang` to the same end. Return the detail for the audit log."""
        since = max(lab.now(), min(member.lease.guaranteed_until for member in gang))
        zone, bound = self.zone(actor.zone), None
        if (end := self.end(lab, since, zone)) > since:
            bound = extension.furthest_together(lab, session, gang, end)
            is_exact = self.duration or self.until is not None
            if bound.until <= since or (is_exact and bound.until < end):
                raise _cannot_extend(lab, name, max(since, bound.until), bound.reason, zone)
        extension.extend(lab, session, gang, bound)
        return f"Until {min(member.lease.guaranteed_until for member in gang):%Y-%m-%d %H:%M} UTC."


def extend(
    lab: Lab, actor: Actor, name: str, request: Extension, owner: str | None = None
) -> EnvironmentView:
    """A borrowed environment gets a new guarantee, counted from now."""
    request.must_name_one_end()
    with write_transaction(lab, actor) as session:
        record = records.find(lab, session, actor, name, owner).must_allow("extend")
        allocation = record.must_be_running(lab)
        detail = request.grant(lab, session, actor, allocation.name, [allocation])
        record.log_change(lab, session, actor, "extend", detail)
        return view_of(lab, actor, record)


class Override(Zoned):
    until: TypedTime
    """With "now", the environment becomes borrowed at once."""
    reason: Annotated[Description, Field(min_length=1)]
    """The owner is told the reason."""


def override(
    lab: Lab, actor: Actor, name: str, request: Override, owner: str | None = None
) -> EnvironmentView:
    """The new end applies until the environment stops, and never breaks another guarantee."""
    with write_transaction(lab, actor) as session:
        record = records.find(lab, session, actor, name, owner)
        actor.must_be_admin("override a guarantee")
        allocation, now = record.must_be_running(lab), lab.now()
        end = read_time("until", request.until, request.zone(actor.zone), now)
        if end > now + LONGEST:
            raise Invalid(f"until may be at most {show_duration(LONGEST)} away.", field="until")
        if record.reservation and end < allocation.lease.guaranteed_until:
            uses = (
                f'Environment "{allocation.name}" runs in the reservation "{record.reservation}".'
            )
            raise Conflict(f"{uses} Change or cancel the reservation.", "in_reservation")
        if (bound := extension.override(lab, session, allocation, end)).until < end:
            latest = max(now, allocation.lease.guaranteed_until, bound.until)
            raise _cannot_extend(lab, record.name, latest, bound.reason, actor.zone, field="until")
        outcome = f"It is guaranteed until {when(lab, allocation.owner, end)}."
        if end <= now:
            outcome = "It is borrowed: if its resources are needed, it is stopped after a warning."
        text = f'User "{actor.name}" has changed the guarantee of "{allocation.name}". {outcome}'
        text = with_reason(text, request.reason)
        allocation.notify(lab, session, "stepped-in", "has another guarantee", text)
        detail = with_reason(f"Until {end:%Y-%m-%d %H:%M} UTC.", request.reason)
        record.log_change(lab, session, actor, "override", detail)
        return view_of(lab, actor, record)


def _cannot_extend(
    lab: Lab, name: str, latest: datetime, reason: str, zone: ZoneInfo, **more: Any
) -> Conflict:
    how_far = f"past {show_time(latest, zone)}" if latest > lab.now() else "now"
    detail = f'Environment "{name}" cannot be guaranteed {how_far}: {reason}.'
    return Conflict(detail, "cannot_extend", latest_end=rfc3339(latest), **more)
