"""Tells whether a request would fit, and where, without making it."""

from dataclasses import replace
from datetime import datetime

from sqlmodel import Session

from backend.allocator import guarantees
from backend.allocator.model import Placement
from backend.allocator.place import place
from backend.protocol.spec import Spec
from backend.protocol.times import show_time
from backend.services.catalog import specs
from backend.services.catalog.quota_rules import Quotas
from backend.services.catalog.specs import SpecFields
from backend.services.core import Actor, Lab
from backend.services.core.spans import Span
from backend.services.fleet import capacity
from backend.services.scheduler import planning, rejections
from backend.services.scheduler.placement_requests import PlacementRequest, request_for_spec
from backend.services.scheduler.planning import State
from backend.store.tables import Person


class Question(SpecFields, Span):
    """With a `start` or an `end`, this checks a reservation. Otherwise it checks a start now."""


class Availability(rejections.Advice):
    fits: bool
    spec: specs.SpecView
    machine: str | None = None
    guaranteed_until: datetime | None = None
    borrowed: bool = False
    """True if it would run without a guarantee, because it exceeds a quota."""


def ask(lab: Lab, actor: Actor, question: Question) -> Availability:
    with lab.database.read() as session:
        spec = specs.spec_of(lab, session, question)
        spec = specs.with_names_looked_up(lab, session, actor, spec)
        is_for_now = question.start is None and question.end is None
        answer = (_now if is_for_now else _ahead)(lab, session, actor, question, spec)
    if isinstance(answer, rejections.Advice):
        return Availability(**dict(answer), fits=False, spec=specs.view_of(spec))
    return _fits(lab, actor, answer, specs.view_of(spec))


def _now(
    lab: Lab, session: Session, actor: Actor, question: Question, spec: Spec
) -> Placement | rejections.Advice:
    duration = question.duration or specs.duration_of(session, question)
    request = request_for_spec(lab, session, session.get_one(Person, actor.id), spec, duration)
    state = planning.state(lab, session)
    if placements := planning.plan(state, request).placements:
        return _beyond_reservation(state, request, placements[0])
    return rejections.for_now(state, request, question.zone(actor.zone))


def _beyond_reservation(state: State, request: PlacementRequest, placed: Placement) -> Placement:
    """A duration that outlasts the reservation is guaranteed for as long as that is possible."""
    if not (placed.lease.draws_on and request.duration):
        return placed
    now, notice = state.fleet.now, state.lab.settings.leases.time_to_clear
    lease = replace(placed.lease, id="asked", in_use=True, holder=request.owner.id)
    if (end := max(now, lease.starts_at) + request.duration) <= lease.guaranteed_until:
        return placed
    machine = replace(placed.machine, leases=(*placed.machine.leases, lease))
    bound = guarantees.furthest(machine, lease, state.quotas.of(request.owner), end, now, notice)
    until = max(bound.until, lease.guaranteed_until)
    return replace(placed, lease=replace(placed.lease, guaranteed_until=until))


def _ahead(
    lab: Lab, session: Session, actor: Actor, question: Question, spec: Spec
) -> Placement | rejections.Advice:
    fleet, zone = capacity.fleet(lab, session, "head"), question.zone(actor.zone)
    default = lab.settings.environments.default_duration
    length = specs.duration_of(session, question) or default
    start, end = question.read(zone, fleet.now, fleet.now, length)
    owner, quotas = session.get_one(Person, actor.id), Quotas(lab, session)
    request = request_for_spec(lab, session, owner, spec, end - start).gang.first.at(start)
    cause = quotas.against_booking(owner, spec, [(start, end)])
    placement = None if cause else place(fleet, request)
    return placement or rejections.on(fleet, request, quotas.of(owner), zone, cause=cause)


def _fits(lab: Lab, actor: Actor, placement: Placement, spec: specs.SpecView) -> Availability:
    now, lease, name = lab.now(), placement.lease, placement.machine.name
    start, is_borrowed = lease.starts_at, lease.guaranteed_until <= now
    until = f"guaranteed until {show_time(lease.guaranteed_until, actor.zone)}"
    detail = f'It fits {"now" if start <= now else "then"} on "{name}", {until}.'
    if is_borrowed:
        detail = f'It fits now on "{name}" as borrowed, because it exceeds your quota.'
    elif placement.must_wait and start <= now:
        start = now + lab.settings.leases.time_to_clear
        detail = f'It fits on "{name}" by {show_time(start, actor.zone)}, after a borrower stops.'
    return Availability(
        fits=True,
        detail=detail,
        spec=spec,
        machine=name,
        earliest_start=start,
        guaranteed_until=lease.guaranteed_until,
        borrowed=is_borrowed,
    )
