"""Places all occurrences of a reservation, or says why they do not fit."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

from sqlmodel import Session, col, select

from backend.allocator import alternatives, model
from backend.allocator.explanations import why_not
from backend.allocator.fleet import Fleet
from backend.allocator.gangs import Gang
from backend.allocator.place import place, place_all
from backend.allocator.quota import Quota
from backend.protocol.quantities import first_few
from backend.protocol.times import next_minute, show_span, show_time, weeks_later
from backend.services.catalog.quota_rules import Excess
from backend.services.core import Invalid, Lab, Problem, topics
from backend.services.fleet.usage import accumulator
from backend.services.scheduler import rejections, unmet_demand
from backend.services.scheduler.placement_requests import request_for_spec
from backend.store.tables import Environment, Lease, Person, Reservation

Spans = Sequence[tuple[datetime, datetime]]

_SHIFTS_TRIED = 30
_HOUR = timedelta(hours=1)


def occurrences_of(
    start: datetime, end: datetime, weeks: int, zone: ZoneInfo
) -> list[tuple[datetime, datetime]]:
    def later(field: str, moment: datetime, week: int) -> datetime:
        try:
            return weeks_later(moment, week, zone)
        except ValueError as error:
            # An offset would not help, since it stands for the first week alone.
            cause = str(error).partition(". ")[0]
            step = "Choose another time, or book that week by itself"
            raise Invalid(f"In week {week + 1}, {field} {cause}. {step}.", field=field) from None

    spans = [(later("start", start, week), later("end", end, week)) for week in range(weeks)]
    if any(not span[0] < span[1] <= following[0] for span, following in pairwise(spans)):
        raise Invalid("end may be at most a week after start, if it is weekly.", field="end")
    return spans


def requests_for(
    lab: Lab, session: Session, reservation: Reservation, spans: Spans
) -> list[model.Request]:
    owner, environment = session.get_one(Person, reservation.owner_id), None
    if reservation.environment_id:
        environment = session.get_one(Environment, reservation.environment_id)
    template = request_for_spec(lab, session, owner, reservation.spec, None, environment).gang.first
    if reservation.starting_point:
        template = replace(template, needs_snapshots=True)
    return [
        replace(template, starts_at=max(template.starts_at, start), ends_at=end, is_open=False)
        for start, end in spans
    ]


def machine_of_others(session: Session, reservation: Reservation) -> str | None:
    """The machine on which another reservation will create the same environment's disk."""
    if not reservation.environment_id:
        return None
    same = select(Reservation.id).where(Reservation.environment_id == reservation.environment_id)
    others = col(Lease.reservation_id).in_(same.where(Reservation.id != reservation.id))
    return session.exec(
        select(Lease.machine_id).where(others, col(Lease.released_at).is_(None))
    ).first()


def new_occurrence(
    lab: Lab, session: Session, reservation: Reservation, placement: model.Placement, seat: int = 0
) -> Lease:
    booked = Lease(
        seat=seat,
        person_id=reservation.owner_id,
        reservation_id=reservation.id,
        starts_at=placement.lease.starts_at,
        guaranteed_until=placement.lease.guaranteed_until,
    )
    put(lab, session, booked, placement)
    session.add(booked)
    return booked


def put(lab: Lab, session: Session, booked: Lease, placement: model.Placement) -> None:
    """Give an occurrence this machine, size and time."""
    held, now = placement.lease, lab.now()
    for machine_id in filter(None, {booked.machine_id, placement.machine.id}):
        if min(booked.starts_at, held.starts_at) <= now:
            accumulator.catch_up(lab, session, machine_id)
        topics.announce(session, topics.machine(machine_id))
    # The time allowed for using it starts again only if it could not be used until now.
    if booked.note or booked.machine_id != placement.machine.id or not booked.booked_at:
        booked.booked_at = now
    booked.machine_id, booked.note = placement.machine.id, ""
    booked.cpu_millis, booked.memory_bytes = held.cpu_millis, held.memory_bytes
    booked.cards, booked.card_millis = list(held.cards), held.card_millis
    booked.guaranteed_until = held.guaranteed_until
    # An occurrence that has begun keeps its start.
    if held.starts_at > now or booked.starts_at > now:
        booked.starts_at = held.starts_at


def refusal(
    fleet: Fleet,
    reservation: Reservation,
    requests: Sequence[model.Request],
    quota: Quota,
    over_quota: Excess | None,
) -> Problem:
    zone, code = ZoneInfo(reservation.time_zone), "over_quota" if over_quota else "no_room"
    taken = [week for week in requests if not place(fleet, week)]
    failing = next(iter(taken), None)
    found = rejections.on(fleet, failing or requests[0], quota, zone, cause=over_quota)
    if len(requests) > 1 and not found.never and not (over_quota and over_quota.is_timeless):
        # What would fit in one week may not fit in the others.
        apart = (
            "An environment must use the same machine every week, and none is free in all weeks."
        )
        found.detail = over_quota.words if over_quota else apart
        if failing and not over_quota:
            week, why = show_span(failing.starts_at, failing.ends_at, zone), why_not(fleet, failing)
            found.detail = (
                f"One of its weeks does not fit, so none is booked: {week}. {why.sentence}"
            )
        found.shorter, found.smaller = None, _smaller_for_all(fleet, reservation, requests)
        found.earliest_start = _earliest_for_all(fleet, reservation, requests, quota)
        if found.earliest_start:
            earliest = show_time(next_minute(found.earliest_start), zone)
            found.detail += f" The earliest start for all weeks is {earliest}."
    rest = [week for week in requests if week not in taken]
    is_rest_free = taken and rest and not over_quota and placed(fleet, reservation, rest)
    problem = with_rest_offered(found, code, taken if is_rest_free else (), len(rest), zone)
    if failing:
        unmet_demand.mark_booking(problem, reservation.owner_id, fleet, failing)
    return problem


def with_rest_offered(
    advice: rejections.Advice, code: str, taken: Sequence[model.Request], free: int, zone: ZoneInfo
) -> Problem:
    """Offer to book the `free` weeks without those that are `taken`, if there are any."""
    dates = [week.starts_at.astimezone(zone).date().isoformat() for week in taken]
    rest = "the other week" if free == 1 else f"the other {free} weeks"
    step = f"You can book {rest} if you skip {first_few(dates, 8)}." if dates else ""
    return advice.as_problem(step, code, skip=dates or None)


def placed(
    fleet: Fleet, reservation: Reservation, requests: Sequence[model.Request]
) -> list[model.Placement] | None:
    return place_all(fleet, requests, apart=not reservation.environment_id)


def _smaller_for_all(
    fleet: Fleet, reservation: Reservation, requests: Sequence[model.Request]
) -> rejections.Smaller | None:
    spec = requests[0].spec
    for request in requests:
        if not place(fleet, asked := replace(request, spec=spec)):
            if not (less := alternatives.smaller(fleet, asked)):
                return None
            spec = less
    fits = placed(fleet, reservation, [replace(week, spec=spec) for week in requests])
    return rejections.as_asked(spec) if fits and spec != requests[0].spec else None


def _earliest_for_all(
    fleet: Fleet, reservation: Reservation, requests: Sequence[model.Request], quota: Quota
) -> datetime | None:
    """All weeks are shifted by as much as the first that does not fit needs, until all do."""
    first, zone = requests[0], ZoneInfo(reservation.time_zone)
    numbers = [round((week.ends_at - first.ends_at) / timedelta(weeks=1)) for week in requests]
    for _ in range(_SHIFTS_TRIED):
        try:
            series = occurrences_of(first.starts_at, first.ends_at, numbers[-1] + 1, zone)
        except Invalid:
            first = first.at(first.starts_at + _HOUR)
            continue
        weeks = [replace(first, starts_at=series[n][0], ends_at=series[n][1]) for n in numbers]
        for week in weeks:
            if not (start := rejections.earliest(fleet, Gang((week,)), quota)):
                return None
            if start > week.starts_at:
                first = first.at(first.starts_at + (start - week.starts_at))
                break
        else:
            if placed(fleet, reservation, weeks):
                return first.starts_at
            first = first.at(first.starts_at + first.length)
    return None
