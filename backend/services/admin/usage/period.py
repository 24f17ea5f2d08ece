"""Parses the period that a usage report covers."""

import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from backend.protocol import times
from backend.protocol.amounts import Duration
from backend.protocol.quantities import parse_duration
from backend.services.core import Invalid
from backend.services.core.spans import TypedTime, Zoned

_DEFAULT_LENGTH = timedelta(days=30)
_MOST_YEARS = 30
_DAY = timedelta(days=1)
# Within these, a time of day, a weekday and a date each come once.
_LOOKING_BACK = (_DAY, 7 * _DAY, 364 * _DAY)


class Period(Zoned):
    start: TypedTime | None = None
    """Such as "1 March", "monday" or "2w ago". A partial date means the most recent such date."""
    end: TypedTime | None = None
    """The default is now. A date means the midnight at which that day begins."""
    duration: Duration | None = None
    """An alternative to `start` or `end`. The default period is the last 30 days."""

    def read(self, otherwise: ZoneInfo, now: datetime) -> tuple[datetime, datetime]:
        zone = self.zone(otherwise)
        if self.start is not None and self.end is not None and self.duration:
            raise Invalid("Give at most two of start, end and duration.", field="duration")
        start = None if self.start is None else _read("start", self.start, zone, now)
        if self.end is not None:
            end = _read("end", self.end, zone, now, start)
        else:
            end = start + self.duration if start and self.duration else now
        start = start or min(end, now) - (self.duration or _DEFAULT_LENGTH)
        if start >= now:
            shown = times.show_time(start, zone)
            raise Invalid(f"start must be in the past, not {shown}.", field="start")
        if start < now - _MOST_YEARS * 366 * _DAY:
            field = "end" if self.start is None else "start"
            raise Invalid(f"{field} may be at most {_MOST_YEARS} years ago.", field=field)
        if end <= start:
            shown = " is not after ".join(times.show_time(time, zone) for time in (end, start))
            raise Invalid(f"end must be after the start: {shown}.", field="end")
        return start, min(end, now)


def _read(
    field: str, typed: str, zone: ZoneInfo, now: datetime, after: datetime | None = None
) -> datetime:
    try:
        return _past(" ".join(typed.lower().split()), zone, now, after)
    except ValueError as error:
        raise Invalid(f"{field} {error}.", field=field) from None
    except OverflowError:
        raise Invalid(f"{field} is too far from now.", field=field) from None


def _past(text: str, zone: ZoneInfo, now: datetime, after: datetime | None) -> datetime:
    if match := re.fullmatch(r"(.+) ago", text):
        return now - parse_duration(match[1])
    if "yesterday" in text:
        day_before = now.astimezone(zone) - _DAY
        return times.parse_time(text.replace("yesterday", "today"), zone, day_before)
    if match := re.fullmatch(r"last ([a-z]+day\b.*)", text):
        text, after = match[1], now.astimezone(zone).replace(hour=0, minute=0) - 7 * _DAY
        after -= timedelta(minutes=1)
    if after:
        return times.parse_time(text, zone, now, after)
    for back in _LOOKING_BACK[:-1]:
        try:
            if (found := times.parse_time(text, zone, now, now - back)) <= now:
                return found
        except ValueError:
            continue  # A weekday with a date may be right for another year.
    return times.parse_time(text, zone, now, now - _LOOKING_BACK[-1])
