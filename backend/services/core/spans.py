"""Parses the start and end times in a request."""

from datetime import datetime, timedelta
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field

from backend.protocol import times
from backend.protocol.amounts import LONGEST, Duration
from backend.protocol.quantities import show_duration
from backend.services.core.errors import Invalid
from backend.services.core.requests import Request

TypedTime = Annotated[
    str, Field(max_length=200, examples=["2030-03-04T09:00:00Z", "tomorrow 9:00"])
]
ZoneName = Annotated[str, Field(max_length=200), AfterValidator(times.zone_named)]

# For a clock that is a little behind, and for a time that was typed just before it came.
_CLOCK_TOLERANCE = timedelta(minutes=1)


def read_time(
    field: str,
    typed: str,
    zone: ZoneInfo,
    now: datetime,
    after: datetime | None = None,
    present: datetime | None = None,
) -> datetime:
    """Parse a time, and refuse one in the past unless it equals the `present` value."""
    try:
        moment = times.parse_time(typed, zone, now, after, present)
    except ValueError as error:
        raise Invalid(f"{field} {error}.", field=field) from None
    if moment == present:
        return moment
    if moment < now - _CLOCK_TOLERANCE:
        raise Invalid(f"{field} is in the past: {times.show_time(moment, zone)}.", field=field)
    return max(moment, now)


class Zoned(Request):
    time_zone: ZoneName | None = None
    """The time zone of times that have no UTC offset. The default is the caller's."""

    def zone(self, otherwise: ZoneInfo) -> ZoneInfo:
        return ZoneInfo(self.time_zone) if self.time_zone else otherwise


class Span(Zoned):
    start: TypedTime | None = None
    """The start, such as `tomorrow 9:00`."""
    end: TypedTime | None = None
    """The end. Give either this or `duration`."""
    duration: Duration | None = None
    """An alternative to `end`."""

    def read(
        self,
        zone: ZoneInfo,
        now: datetime,
        start: datetime | None = None,
        length: timedelta | None = None,
        present_end: datetime | None = None,
    ) -> tuple[datetime, datetime]:
        """`start` and `length` are defaults. An end without a date gets that of `present_end`."""
        if self.start is not None:
            start = read_time("start", self.start, zone, now)
        if start is None:
            raise Invalid('start is missing. It may be "now".', field="start")
        if self.end is not None and self.duration:
            raise Invalid("end and duration cannot both be given. Give one of them.", field="end")
        if self.end is not None:
            end = read_time("end", self.end, zone, now, max(start, now), present_end)
        elif length := self.duration or length:
            end = start + length
        else:
            raise Invalid("end is missing. Give it, or a duration.", field="end")
        if end <= max(start, now):
            shown = " is not after ".join(times.show_time(t, zone) for t in (end, max(start, now)))
            raise Invalid(f"end must be after the start: {shown}.", field="end")
        if end - start > LONGEST:
            raise Invalid(f"end may be at most {show_duration(LONGEST)} after start.", field="end")
        return start, end
