"""Works out the occurrences of a weekly reservation, when it is changed or skips a week."""

from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

from backend.protocol.times import parse_day
from backend.services.core import Conflict, Invalid
from backend.services.core.spans import Span, read_time
from backend.services.fleet.reservation_records import Booking, span_of
from backend.services.scheduler.reservations.placing import Spans, occurrences_of

_HALF_A_WEEK = timedelta(days=3.5)


def reschedule(booking: Booking, request: Span, weeks: int | None, now: datetime) -> Spans:
    """Rewrite the reservation to begin with its next occurrence, and return all occurrences."""
    reservation, zone = booking.reservation, ZoneInfo(booking.reservation.time_zone)
    held = [span for span in map(span_of, booking.occurrences) if span[1] > now]
    if held and not weeks and all(getattr(request, name) is None for name in Span.model_fields):
        return held

    # Some of the occurrences that were asked for may have been skipped, or cut by maintenance.
    asked = occurrences_of(reservation.starts_at, reservation.ends_at, reservation.weeks, zone)
    left = {
        (start, end): next((span for span in held if span[0] < end and start < span[1]), None)
        for start, end in asked
        if end > now
    }
    first = next((span for span in left if left[span]), None)
    if first is None:
        raise Conflict(f'Reservation "{booking.name}" is over.', "over")
    weeks = weeks or len(asked) - asked.index(first)

    zone = request.zone(zone)
    new_first = _new_span(request, *first, zone, now)
    spans = occurrences_of(*new_first, weeks, zone)
    reservation.starts_at, reservation.ends_at = new_first
    reservation.weeks, reservation.time_zone = weeks, zone.key
    # A week that was given back stays so, also when the series moves to another day of the week.
    cancelled = [span[0] for span in left if not left[span]]
    later = [
        span
        for span in spans[1:]
        if all(abs(span[0] - start) >= _HALF_A_WEEK for start in cancelled)
    ]
    return [left.get(span) or span for span in (spans[0], *later)]


def _new_span(
    request: Span, start: datetime, end: datetime, zone: ZoneInfo, now: datetime
) -> tuple[datetime, datetime]:
    """A time without a date stays on its present day."""
    new_start = start
    if request.start is not None:
        new_start = read_time("start", request.start, zone, now, present=start)
    # A start that has passed the end leaves only the length to keep.
    length = end - (new_start if new_start < end else start)

    local_end = end.astimezone(zone)
    days_moved = new_start.astimezone(zone).date() - start.astimezone(zone).date()
    # In place of midnight, "23:00" means the evening before it.
    ends_at_midnight = local_end.time() == time() and end - start <= timedelta(days=1)
    present_end = None if ends_at_midnight else local_end + days_moved
    rest = request.model_copy(update={"start": None})
    return rest.read(zone, now, new_start, length, present_end)


def without(spans: Spans, days: list[str], zone: ZoneInfo, now: datetime) -> Spans:
    skipped = {number_on(spans, day, "skip", zone, now) for day in days}
    if len(skipped) == len(spans):
        raise Invalid("skip leaves out every week, so there is nothing to reserve.", field="skip")
    return [span for number, span in enumerate(spans) if number not in skipped]


def number_on(spans: Spans, typed: str, field: str, zone: ZoneInfo, now: datetime) -> int:
    """Find the occurrence that begins on this day, or else the one that lasts through it."""
    try:
        day = parse_day(typed, zone, now)
    except ValueError as error:
        raise Invalid(f"{field} {error}.", field=field) from None
    days = [
        (start.astimezone(zone).date(), (end - timedelta.resolution).astimezone(zone).date())
        for start, end in spans
    ]
    if matching := [number for number, (first, last) in enumerate(days) if first <= day <= last]:
        return matching[-1]
    nearest = sorted(sorted((first for first, _ in days), key=lambda first: abs(first - day))[:2])
    raise Invalid(
        f"The reservation has no occurrence on {day:%a} {day}. Nearest to it: "
        f"{' and '.join(f'{first:%a} {first}' for first in nearest)}.",
        field=field,
    )
