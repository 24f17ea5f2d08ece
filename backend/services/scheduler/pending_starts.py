"""Starts that have their leases, and wait for someone to leave. A gang's starts begin together.

Until all members of a cluster have run, the failure of one also cancels the rest.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from sqlmodel import Session, col, func, select

from backend.allocator import offer
from backend.protocol.messages import Observed
from backend.protocol.quantities import from_seconds, quoted
from backend.services.accounts.notifications import notify
from backend.services.core import Lab
from backend.services.fleet import allocations, attached_commands, capacity
from backend.services.fleet.allocations import Allocation
from backend.services.fleet.cluster_members import cluster_name_of, number_of
from backend.services.scheduler import apply, planning, stops
from backend.services.scheduler.placement_requests import request_for
from backend.store.tables import Environment, Start

# A member that has run for longer may be at work, and is not stopped for one that comes late.
_PATIENCE = timedelta(minutes=10)


def begin_pending(lab: Lab, session: Session) -> None:
    clusters = defaultdict(list)
    for member in allocations.of_any_time(session, col(Start.batch).is_not(None)):
        clusters[member.start.batch].append(member)
    for gang in clusters.values():
        coming = [member for member in gang if _is_active(member) and not member.start.ran_at]
        if lost := next(filter(_has_failed, gang), None):
            reason = (
                f'Environment "{lost.name}" did not start. {lost.start.stopped_for} '
                f"{lost.start.detail}"
            )
            _cancel(lab, session, gang, " ".join(reason.split()))
        elif not coming:
            _finish(lab, session, gang)
        elif coming[0].start.is_held_back:
            _advance(lab, session, gang, coming)
    is_alone = col(Start.is_held_back).is_(True), col(Start.batch).is_(None)
    for allocation in allocations.present(session, *is_alone):
        _advance(lab, session, [allocation], [allocation])


def _is_active(member: Allocation) -> bool:
    return not member.start.ended_at and not member.is_stopping


def _has_failed(member: Allocation) -> bool:
    """A member that was stopped, deleted or preempted has not failed. It has only left the gang."""
    start = member.start
    has_lost_its_lease = start.is_held_back and bool(start.stopped_for)
    return has_lost_its_lease or (start.observed is Observed.FAILED and not start.ran_at)


def _advance(lab: Lab, session: Session, gang: list[Allocation], pending: list[Allocation]) -> None:
    has_lapsed = any(allocation.lease.guaranteed_until <= lab.now() for allocation in pending)
    if not has_lapsed and apply.can_all_begin(lab, session, pending):
        for allocation in pending:
            apply.begin(lab, session, allocation)
        return
    machines = capacity.machines(lab, session, ids={member.start.machine_id for member in pending})
    is_stuck = has_lapsed or any(machine.unavailable for machine in machines)
    is_reserved = any(allocation.lease.draws_on for allocation in pending)
    if not is_reserved and (plan := _plan_elsewhere(lab, session, pending, is_stuck)):
        for allocation in pending:
            stops.stop(lab, session, allocation.environment)
        _disband(gang)
        apply.apply(lab, session, plan, is_unattended=True)
    elif has_lapsed:
        names = " and ".join(quoted(machine.name) for machine in machines)
        _cancel(lab, session, gang, f"Its resources on {names} were not free in time.")


def _plan_elsewhere(
    lab: Lab, session: Session, pending: list[Allocation], is_stuck: bool
) -> planning.Plan | None:
    """Resources that have come free meanwhile spare the borrowers."""
    first, environments = pending[0], [allocation.environment for allocation in pending]
    duration = from_seconds(first.lease.duration_seconds)
    request = request_for(lab, session, environments, duration, as_cluster=bool(first.start.batch))
    request = replace(request, may_renew=first.lease.renews)
    state = planning.state(lab, session, without={allocation.lease.id for allocation in pending})
    plan, asked = planning.plan(state, request, can_wait=True), request.gang.first
    least = min(offer.needs(asked), offer.length_of(asked, state.quotas.of(request.owner)))
    is_better = all(
        placed.lease.draws_on
        or (not placed.must_wait and placed.lease.guaranteed_until >= state.fleet.now + least)
        for placed in plan.placements
    )
    return plan if plan.placements and (is_stuck or is_better) else None


def _cancel(lab: Lab, session: Session, gang: list[Allocation], reason: str) -> None:
    if not (first := gang[0]).start.batch:
        stops.stop(lab, session, first.environment, reason)
        first.notify_of_failure(lab, session, reason)
        return
    for member in filter(_is_active, gang):
        if not member.start.ran_at or lab.now() - member.start.ran_at < _PATIENCE:
            stops.stop(
                lab, session, member.environment, f"It had to start together with others. {reason}"
            )
    _notify(lab, session, gang, "failed", "did not start", f"{reason} Its members' disks are kept.")
    _disband(gang)


def _finish(lab: Lab, session: Session, gang: list[Allocation]) -> None:
    if running := list(filter(_is_active, gang)):
        first = min(running, key=lambda member: number_of(member.environment))
        _notify(
            lab, session, gang, "running", "is running", f"To connect: labyard ssh {first.name}"
        )
    _disband(gang)


def _notify(
    lab: Lab, session: Session, gang: Sequence[Allocation], topic: str, news: str, more: str
) -> None:
    first = next((member for member in gang if member.environment.cluster_id), None)
    if not first or not first.start.tells_of_batch:
        return
    # Nobody waits to log in to a member that has a command, and its run reports its own end.
    if not attached_commands.of(session, first.environment.id):
        members = select(func.count()).where(Environment.cluster_id == first.environment.cluster_id)
        what = "The" if session.exec(members).one() <= len(gang) else "Part of the"
        subject = f'{what} cluster "{cluster_name_of(first.environment)}" {news}'
        notify(lab, session, first.owner, topic, subject, f"{subject}. {more}")


def _disband(gang: Sequence[Allocation]) -> None:
    for member in gang:
        member.start.batch = None
