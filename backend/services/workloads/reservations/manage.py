"""Creates, changes and cancels reservations."""

from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import Field
from sqlmodel import Session

from backend.protocol.amounts import Whole
from backend.protocol.names import Label
from backend.protocol.spec import Spec
from backend.protocol.times import show_span
from backend.services.accounts import group_names, transactions
from backend.services.catalog import specs
from backend.services.catalog.specs import FromSnapshot, SpecFields
from backend.services.catalog.variables import StartupFields
from backend.services.core import (
    Actor,
    Conflict,
    Invalid,
    Lab,
    NotFound,
    Request,
    audit,
    refused_demand,
)
from backend.services.core.idempotency import IdempotentRequest
from backend.services.core.requests import GroupName
from backend.services.core.spans import Span, TypedTime
from backend.services.fleet import reservation_records
from backend.services.fleet.reservation_records import Booking, span_of
from backend.services.scheduler import preemption
from backend.services.scheduler.reservations import release, seats
from backend.services.scheduler.reservations.booking import book
from backend.services.scheduler.reservations.placing import Spans, occurrences_of
from backend.services.workloads.environments import lifecycle
from backend.services.workloads.environments import records as environments
from backend.services.workloads.environments.records import with_reason
from backend.services.workloads.reservations import series, starting_points
from backend.services.workloads.reservations.view import ReservationView, TimeView, views, zone_for
from backend.store.tables import Environment, Person, Reservation

DISK_FIELDS = ("kind", "image", "datasets", "disk_bytes")


class ReservationChange(SpecFields, Span, FromSnapshot):
    """Fields that are left out do not change. The times are those of the next occurrence.

    A time without a date keeps its current day. If you give only a new `start`, the end stays the
    same. If that start is not before the end, the length stays the same instead.

    `from` is the snapshot that is copied for each seat. It is shared with the group.
    """

    weeks: Annotated[Whole, Field(ge=1, le=53)] | None = None
    """The number of consecutive weeks, at the same local time."""
    seats: Annotated[Whole, Field(ge=1, le=500)] | None = None
    """Reserve the spec this many times. Each member of the group can use one seat."""
    group: GroupName | None = None
    """The members of this group may use the reservation too. "" means no group."""


class NewReservation(ReservationChange, StartupFields):
    """The variables, secrets and on-start command are for `new_environment`."""

    name: Label
    skip: list[TypedTime] = Field(default=[], max_length=53)
    """The dates of the occurrences that should not be booked."""
    environment: Label | None = None
    """An environment of the caller's to start when the reservation begins.

    Fields of the spec that are left out are taken from that environment.
    """
    new_environment: Label | None = None


class SkippedWeek(Request):
    date: TypedTime
    """The day of the occurrence, in the time zone in which the caller sees it."""


def reserve(
    lab: Lab, actor: Actor, request: NewReservation, key: str | None = None
) -> ReservationView:
    zone, weeks = request.zone(actor.zone), request.weeks or 1
    attempt = IdempotentRequest(lab, actor, request, key)
    _must_be_own_group(lab, actor, request.group)
    with transactions.write_transaction(lab, actor) as session:
        if earlier := attempt.earlier(session, ReservationView):
            return earlier
        length = specs.duration_of(session, request)
        spans = occurrences_of(*request.read(zone, lab.now(), length=length), weeks, zone)
        kept = series.without(spans, request.skip, zone, lab.now())
        owner = session.get_one(Person, actor.id)
        _must_have_free_name(session, owner, request.name)
        for field in () if request.new_environment else StartupFields.model_fields:
            if getattr(request, field):
                raise Invalid(f"{field} can be used only with new_environment.", field=field)
        if request.seats and (request.environment or request.new_environment):
            detail = "A reservation with seats cannot start an environment: each person starts"
            raise Invalid(f"{detail} their own. Leave out one of the two.", field="seats")
        environment = _existing_environment(lab, session, actor, request)
        spec = _spec(lab, session, actor, request, environment.spec if environment else None)
        if environment:
            _must_match(spec, environment)
        elif name := request.new_environment:
            environment = lifecycle.add(lab, session, actor, name, spec, field="new_environment")
        reservation = Reservation(
            owner_id=actor.id,
            name=request.name,
            group=request.group or None,
            spec=spec,
            starts_at=spans[0][0],
            ends_at=spans[0][1],
            weeks=weeks,
            seats=request.seats,
            time_zone=zone.key,
            environment_id=environment.id if environment else None,
            made_environment=bool(request.new_environment),
            created_at=lab.now(),
        )
        session.add(reservation)
        if request.from_:
            starting_points.set_first(lab, session, actor, reservation, request, request.from_)
        booking = _book(lab, session, Booking(reservation, owner, []), kept)
        return attempt.answered(session, _log_change(lab, session, actor, booking, "create"))


def change(
    lab: Lab, actor: Actor, name: str, request: ReservationChange, owner: str | None = None
) -> ReservationView:
    """Change all the remaining occurrences."""
    _must_be_own_group(lab, actor, request.group)
    with transactions.write_transaction(lab, actor) as session:
        return _change(lab, session, actor, name, request, owner)


def preview_change(
    lab: Lab, actor: Actor, name: str, request: ReservationChange, owner: str | None = None
) -> ReservationView:
    """Return the reservation as `change` would leave it, without saving anything."""
    actor.must_not_be_read_only()
    _must_be_own_group(lab, actor, request.group)
    with refused_demand.recording_refusals(lab), lab.database.trial() as session:
        return _change(lab, session, actor, name, request, owner)


def _change(
    lab: Lab,
    session: Session,
    actor: Actor,
    name: str,
    request: ReservationChange,
    owner: str | None,
) -> ReservationView:
    booking = reservation_records.find(lab, session, actor, name, owner).must_be_changed_by(actor)
    reservation = booking.reservation
    if reservation.batch:
        raise Conflict(
            f'Reservation "{booking.name}" was booked with the rest of its cluster. Cancel it, '
            "which cancels all, and book the cluster again.",
            "of_a_cluster",
        )
    spans = series.reschedule(booking, request, request.weeks, lab.now())
    if request.seats and not reservation.seats:
        detail = (
            f'Reservation "{booking.name}" was booked without seats. Cancel it, and reserve it '
            "with seats."
        )
        raise Invalid(detail, field="seats")
    reservation.seats = request.seats or reservation.seats
    reservation.spec = _spec(lab, session, actor, request, reservation.spec)
    if reservation.environment_id:
        environment = session.get_one(Environment, reservation.environment_id)
        _must_match(reservation.spec, environment)
    if request.group is not None:
        reservation.group = request.group or None
        booking.announce(session)
    reservation.revision += 1
    starting_points.change(lab, session, actor, reservation, request, request.from_)
    booking = _book(lab, session, booking, spans)
    if actor.id != booking.owner.id:
        when = show_span(*span_of(booking.occurrences[0]), ZoneInfo(reservation.time_zone))
        text = (
            f'User "{actor.name}" has changed your reservation "{booking.name}". It is for {when}.'
        )
        booking.notify(lab, session, "reservation-changed", "was changed", text)
    return _log_change(lab, session, actor, booking, "change")


def _book(lab: Lab, session: Session, booking: Booking, spans: Spans) -> Booking:
    return (seats.book if booking.reservation.seats else book)(lab, session, booking, spans)


def skip(
    lab: Lab, actor: Actor, name: str, request: SkippedWeek, owner: str | None = None
) -> TimeView:
    """Give back one occurrence, and return it. With the last one, the reservation ends."""
    with transactions.write_transaction(lab, actor) as session:
        booking = reservation_records.find(lab, session, actor, name, owner)
        booking.must_be_changed_by(actor)
        occurrences, zone = booking.occurrences, zone_for(actor, booking)
        number = series.number_on(
            list(map(span_of, occurrences)), request.date, "date", zone, lab.now()
        )
        shown = views(lab, session, actor, [booking])[0].times[number]
        if len(occurrences) == 1:
            cancel_booking(lab, session, actor, booking, "")
            return shown
        for lease in occurrences[number]:
            release.release(lab, session, booking, lease, "its reservation skips this week")
        booking.reservation.revision += 1
        for machine_id in {lease.machine_id for lease in occurrences[number]}:
            preemption.on(lab, session, machine_id)
        audit.record(lab, session, actor, "reservation.skip", booking.full_name, f"{shown.when}.")
        if actor.id != booking.owner.id:
            when = show_span(shown.start, shown.end, ZoneInfo(booking.reservation.time_zone))
            text = (
                f'User "{actor.name}" has given back one week of your reservation '
                f'"{booking.name}": {when}.'
            )
            booking.notify(lab, session, "reservation-changed", "skips a week", text)
        return shown


def cancel(lab: Lab, actor: Actor, name: str, owner: str | None = None, reason: str = "") -> None:
    with transactions.write_transaction(lab, actor) as session:
        booking = reservation_records.find(lab, session, actor, name, owner)
        cancel_booking(lab, session, actor, booking.must_be_changed_by(actor), reason)


def cancel_booking(lab: Lab, session: Session, actor: Actor, booking: Booking, reason: str) -> None:
    """Cancelling a cluster member's reservation also cancels those of the other members."""
    batch = booking.reservation.batch
    in_batch = Reservation.batch == batch
    bookings = reservation_records.present(session, in_batch) if batch else [booking]
    machine_ids = {lease.machine_id for other in bookings for lease in other.leases}
    for other in bookings:
        release.end(lab, session, other, "its reservation was cancelled")
    for machine_id in machine_ids:
        preemption.on(lab, session, machine_id)
    audit.record(lab, session, actor, "reservation.cancel", booking.full_name, reason)
    if actor.id != booking.owner.id:
        text = with_reason(
            f'User "{actor.name}" has cancelled your reservation "{booking.name}".', reason
        )
        booking.notify(lab, session, "reservation-cancelled", "was cancelled", text)


def _must_have_free_name(session: Session, owner: Person, name: str) -> None:
    if reservation_records.present(
        session, Reservation.owner_id == owner.id, Reservation.name == name
    ):
        detail = f'The name "{name}" is taken by one of your reservations.'
        raise Conflict(detail, "name_taken", field="name")


def _must_be_own_group(lab: Lab, actor: Actor, group: str | None) -> None:
    """An admin may name any group that exists."""
    if group and not (actor.is_admin or actor.is_in(group) or group in actor.manages):
        raise group_names.unknown(group, group_names.own(actor), "group", "You are in no group")
    if group:
        group_names.must_exist(lab, actor, group)


def _existing_environment(
    lab: Lab, session: Session, actor: Actor, request: NewReservation
) -> Environment | None:
    if not request.environment:
        return None
    if request.new_environment:
        raise Invalid("environment and new_environment cannot both be given.", field="environment")
    try:
        environment = environments.find(lab, session, actor, request.environment).environment
    except NotFound as error:
        raise Invalid(error.detail, field="environment") from None
    if environment.delete_asked_at:
        raise Conflict(f'Environment "{environment.name}" is being deleted.', "being_deleted")
    return environment


def _spec(
    lab: Lab, session: Session, actor: Actor, request: ReservationChange, base: Spec | None
) -> Spec:
    spec = specs.spec_of(lab, session, request, base and base.with_startup_of(None))
    if base and request.preset:
        # For an existing spec, a preset sets the size but not the image or the disk.
        of_base = request.model_copy(update={"preset": None}).over(base)
        kept = (*DISK_FIELDS, "disk_is_exact")
        spec = spec.model_copy(update={name: getattr(of_base, name) for name in kept})
    if base and (spec.image, spec.datasets) == (base.image, base.datasets):
        return spec.model_copy(update={"origin": base.origin})
    return specs.with_names_looked_up(lab, session, actor, spec)


def _must_match(spec: Spec, environment: Environment) -> None:
    for name in DISK_FIELDS:
        if getattr(spec, name) != getattr(environment.spec, name):
            field = name.removesuffix("_bytes")
            raise Invalid(f'{field} must stay the same as in "{environment.name}".', field=field)


def _log_change(
    lab: Lab, session: Session, actor: Actor, booking: Booking, action: str
) -> ReservationView:
    [shown] = views(lab, session, actor, [booking])
    weekly = f", for {len(shown.times)} weeks" if len(shown.times) > 1 else ""
    count = f"{shown.seats} seats with " if shown.seats else ""
    detail = f"{count}{shown.size} on {shown.machine}, {shown.when}{weekly}."
    audit.record(lab, session, actor, f"reservation.{action}", booking.full_name, detail)
    return shown
