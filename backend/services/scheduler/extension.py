"""Extends, renews and shortens the guarantees of running environments."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlmodel import Session, col, or_

from backend.allocator import guarantees
from backend.allocator.quota import Bound, Quota
from backend.protocol.quantities import show_duration
from backend.services.accounts import account_status
from backend.services.accounts.notifications import when
from backend.services.catalog.quota_rules import Quotas
from backend.services.core import Lab
from backend.services.fleet import allocations, capacity, machine_states
from backend.services.fleet.allocations import Allocation
from backend.services.fleet.usage import accumulator
from backend.services.scheduler import preemption, reservation_use
from backend.store.tables import Lease, Machine, Start

OVERRIDDEN = "an admin has set its end"


def furthest(
    lab: Lab, session: Session, allocation: Allocation, end: datetime, now: datetime
) -> Bound:
    """The latest end up to `end` that the quota, the calendar and the queue's plans allow."""
    machine_id = allocation.start.machine_id
    if session.get_one(Machine, machine_id).drained is not None:
        return Bound(now, "its machine is drained")
    machine = capacity.machine(lab, session, machine_id, "all")
    set_end = allocation.lease.overridden_until
    lease = capacity.lease_on(machine, allocation.lease.id)
    notice = lab.settings.leases.time_to_clear
    quota = Quota() if set_end else Quotas(lab, session).of(allocation.owner)
    bound = guarantees.furthest(machine, lease, quota, end, now, notice)
    return Bound(set_end, OVERRIDDEN) if set_end and set_end < bound.until else bound


def towards(
    lab: Lab,
    session: Session,
    allocation: Allocation,
    end: datetime,
    least: timedelta = timedelta(0),
) -> None:
    """Extend the guarantee as far towards `end` as possible, unless it gains less than `least`."""
    lease, now = allocation.lease, lab.now()
    before, since = (lease.guaranteed_until, lease.note), max(now, lease.guaranteed_until)
    if end > since:
        bound = furthest(lab, session, allocation, end, now)
        lease.note = bound.reason
        if bound.until > since + least or bound.until == end:
            lease.guaranteed_until, lease.own_until = bound.until, None
    elif lease.guaranteed_until > now:
        lease.note = ""
    if before != (lease.guaranteed_until, lease.note):
        allocation.announce(session)


def furthest_together(
    lab: Lab, session: Session, gang: Sequence[Allocation], end: datetime
) -> Bound:
    """Each is tried with those before it extended, since they share a quota and machines."""
    bound, before = Bound(end), [member.lease.guaranteed_until for member in gang]
    for member in gang:
        if max(lab.now(), member.lease.guaranteed_until) < bound.until:
            own = furthest(lab, session, member, bound.until, lab.now())
            if own.until < bound.until:
                whose = f'for "{member.name}", ' if len(gang) > 1 else ""
                bound = Bound(max(own.until, member.lease.guaranteed_until), whose + own.reason)
            member.lease.guaranteed_until = max(bound.until, member.lease.guaranteed_until)
            member.announce(session)
    for member, until in zip(gang, before, strict=True):
        member.lease.guaranteed_until = until
    return bound


def extend(lab: Lab, session: Session, gang: Sequence[Allocation], bound: Bound | None) -> None:
    """Record that the owner has asked for more time, and grant it up to `bound`."""
    for member in gang:
        # Whoever asks for this is not idle.
        member.lease.idle_warned_at, member.lease.asked_at = None, lab.now()
        if bound and member.lease.guaranteed_until < bound.until:
            member.lease.asked_until = bound.until
            _set_end(session, member, bound)
    for machine_id in {member.start.machine_id for member in gang} if bound else ():
        preemption.on(lab, session, machine_id)


def override(lab: Lab, session: Session, allocation: Allocation, end: datetime) -> Bound:
    """Set the end that an admin has chosen, whatever the quota. Return how far that is possible.

    If that is before `end`, the caller must undo the transaction.
    """
    lease, now = allocation.lease, lab.now()
    lease.overridden_until = lease.asked_until = end
    if end > max(now, lease.guaranteed_until):
        if (bound := furthest(lab, session, allocation, end, now)).until < end:
            return bound
        lease.idle_warned_at, lease.asked_at = None, now
    until = min(end, lease.guaranteed_until) if end <= now else end
    _set_end(session, allocation, Bound(until, OVERRIDDEN))
    preemption.on(lab, session, lease.machine_id)
    return Bound(end)


def shorten(session: Session, allocation: Allocation, end: datetime, why: str) -> None:
    lease = allocation.lease
    lease.guaranteed_until, lease.note = max(end, lease.starts_at), why
    lease.own_until = lease.own_until and min(lease.own_until, end)
    allocation.announce(session)


def undo_shortening(
    lab: Lab, session: Session, allocation: Allocation, end: datetime, own_until: datetime | None
) -> None:
    towards(lab, session, allocation, end)
    if (lease := allocation.lease).own_until:
        lease.own_until = max(lease.own_until, own_until or lease.own_until)


def revoke(lab: Lab, session: Session, allocation: Allocation, why: str) -> None:
    """End the guarantee now, also one that comes from a reservation."""
    lease, now = allocation.lease, lab.now()
    accumulator.catch_up(lab, session, lease.machine_id)
    lease.starts_at, lease.draws_on = min(lease.starts_at, now), None
    _set_end(session, allocation, Bound(min(lease.guaranteed_until, now), why))


def _set_end(session: Session, allocation: Allocation, bound: Bound) -> None:
    lease = allocation.lease
    lease.guaranteed_until, lease.note, lease.own_until = bound.until, bound.reason, None
    allocation.announce(session)


def renew_or_warn(lab: Lab, session: Session) -> None:
    now, settings = lab.now(), lab.settings.leases
    is_due = or_(
        Lease.guaranteed_until <= now + settings.warning,
        col(Lease.asked_until) > Lease.guaranteed_until,
        Lease.note != "",
    )
    for allocation in allocations.present(
        session, *allocations.AT_WORK, is_due, col(Lease.stop_at).is_(None)
    ):
        lease, day = allocation.lease, lab.settings.environments.default_duration
        length = day if lease.renews else timedelta(seconds=lease.duration_seconds or 0)
        if lease.draws_on and lease.own_until and lease.renews:
            length = lease.guaranteed_until - lease.starts_at
        # Otherwise a short lease would be warned, or renewed, as it starts.
        lead = min(settings.warning, length / 2)
        end = lease.asked_until or now
        if lease.renews and (lease.note or lease.guaranteed_until <= now + lead):
            end = max(end, now + day)
        is_idle = machine_states.is_idle(lab, allocation.start.quiet_seconds)
        if not is_idle and account_status.is_active(lab, allocation.owner):
            towards(lab, session, allocation, end, min(settings.notice, lead))
        if now < lease.guaranteed_until <= now + lead and not lease.idle_warned_at:
            _warn(lab, session, allocation)


def _warn(lab: Lab, session: Session, allocation: Allocation) -> None:
    lease, notice = allocation.lease, show_duration(lab.settings.leases.notice)
    end = lease.guaranteed_until
    if allocation.was_notified(session, "guarantee-ending", end):
        return
    if reservation_use.occurrence_for(
        lab, session, capacity.machine(lab, session, lease.machine_id), allocation, end
    ):
        return  # It continues in a reservation.
    more = furthest(lab, session, allocation, end + lab.settings.leases.notice, lab.now())
    step = f"It cannot be extended, since {more.reason}."
    if more.until > end:
        step = f"To extend it: labyard extend {allocation.name}"
    text = (
        f'The guarantee of "{allocation.name}" ends on {when(lab, allocation.owner, end)}. After '
        "that, it keeps running on borrowed resources. If someone else needs them, it is stopped, "
        f"after a warning of {notice}. {step}"
    )
    subject = "is near the end of its guarantee"
    allocation.notify(lab, session, "guarantee-ending", subject, text, once=end)


def end_idle_guarantees(lab: Lab, session: Session) -> None:
    """Outside a reservation, an idle environment is warned, and then loses its guarantee."""
    now, settings = lab.now(), lab.settings.leases
    is_quiet = col(Start.quiet_seconds) >= settings.idle_after.total_seconds()
    concerned = or_(
        is_quiet & (Lease.guaranteed_until > now), col(Lease.idle_warned_at).is_not(None)
    )
    for allocation in allocations.present(session, *allocations.AT_WORK, concerned):
        lease = allocation.lease
        if not _counts_as_idle(lab, session, allocation):
            lease.idle_warned_at = None
        elif not lease.idle_warned_at:
            lease.idle_warned_at = now
            deadline = when(lab, allocation.owner, now + settings.notice)
            text = (
                f'Environment "{allocation.name}" has been idle for '
                f"{show_duration(settings.idle_after)}. Unless you use it by {deadline}, it "
                "becomes borrowed: it keeps running, but is stopped after a warning if someone "
                "else needs its resources."
            )
            allocation.notify(lab, session, "idle", "is idle", text)
        elif lease.idle_warned_at + settings.notice <= now < lease.guaranteed_until:
            _set_end(session, allocation, Bound(now, "it was idle"))


def _counts_as_idle(lab: Lab, session: Session, allocation: Allocation) -> bool:
    now, lease = lab.now(), allocation.lease
    booked = session.get_one(Lease, lease.draws_on) if lease.draws_on else None
    if booked and not booked.released_at and booked.starts_at - lab.settings.leases.handover <= now:
        return False
    if lease.asked_at and now - lease.asked_at < lab.settings.leases.idle_after:
        return False
    is_heard = machine_states.is_reporting(lab, session, lease.machine_id)
    return is_heard and machine_states.is_idle(lab, allocation.start.quiet_seconds)
