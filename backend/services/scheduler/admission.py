"""Gives a request resources now, a place in the queue, or the reasons why it gets neither."""

from zoneinfo import ZoneInfo

from sqlmodel import Session

from backend.protocol.amounts import Duration, Priority
from backend.protocol.names import Label
from backend.services.catalog.quota_rules import Quotas
from backend.services.catalog.specs import FromSnapshot, SizeFields, SpecFields, TypedImageName
from backend.services.catalog.variables import StartupFields
from backend.services.core import Actor, Lab, Request
from backend.services.scheduler import planning, queue, rejections, unmet_demand
from backend.services.scheduler.apply import apply
from backend.services.scheduler.placement_requests import PlacementRequest


class NewStart(SizeFields):
    """A new size or image also applies to later starts. The other fields apply only to this one."""

    image: TypedImageName | None = None
    """The image to start from. It cannot be changed after the disk has been created."""
    duration: Duration | None = None
    """How long it is guaranteed. By default, the guarantee is renewed while it is busy."""
    queue: bool = False
    priority: Priority = 0


class NewEnvironment(NewStart, SpecFields, StartupFields, FromSnapshot):
    name: Label


class Waiting(Request):
    queue: bool = False
    priority: Priority = 0


def admit(
    lab: Lab, session: Session, actor: Actor, request: PlacementRequest, asked: NewStart | Waiting
) -> None:
    """Run this inside the caller's writing transaction, which a refusal undoes."""
    if asked.priority > 0 and not actor.is_admin:
        Quotas(lab, session).must_allow_priority(request.owner, asked.priority)
    place_or_queue(lab, session, request, asked.queue, asked.priority, actor.zone)


def place_or_queue(
    lab: Lab,
    session: Session,
    request: PlacementRequest,
    may_queue: bool,
    priority: int,
    zone: ZoneInfo,
) -> None:
    """The caller has checked that the owner may have this priority."""
    state, has_queue = planning.state(lab, session), lab.settings.queue.enabled
    plan = planning.plan(state, request, can_wait=may_queue and has_queue)
    if plan.placements:
        # More hardware would not shorten a wait inside a reservation.
        if any(placed.must_wait and not placed.lease.draws_on for placed in plan.placements):
            unmet_demand.begin_wait(state, request)
        apply(lab, session, plan)
    elif may_queue and has_queue and not rejections.never_fits(state.fleet, request.gang):
        unmet_demand.begin_wait(state, request)
        queue.join(state, request, priority)
    else:
        step = "This lab has no queue." if may_queue else ""
        step = "You can wait for it in the queue." if has_queue else step
        problem = rejections.for_now(state, request, zone).as_problem(step, can_queue=has_queue)
        raise unmet_demand.marked(problem, state, request)
