"""Figures and times in few words, for tables and tiles."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from markupsafe import Markup

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))
_MEMORY_IN_A_NAME = re.compile(r"\b\d+ ?G(i?B)?\b", re.IGNORECASE)
_QUOTED_NAME = re.compile(r'(?<![^\s(])"([a-z0-9_][\w./:@+-]*)"(?![^\s.,:;?)])')


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 1 if value >= 1 else 2):g}"


def measured(value: float) -> str:
    """Like `number`, but a small amount is not rounded to nothing."""
    return "under 0.01" if 0 < value < 0.01 else number(value)


def counted(amount: float, noun: str) -> str:
    return f"{number(amount)} {noun}{'' if amount == 1 else 's'}"


def listed(parts: Iterable[str]) -> str:
    *first, last = list(parts) or [""]
    return f"{', '.join(first)} and {last}" if first else last


def rough(length: timedelta | float) -> str:
    """Round down, so that at least the stated time is left."""
    seconds = length.total_seconds() if isinstance(length, timedelta) else length
    for noun, unit in _UNITS:
        if seconds >= 2 * unit or (noun == "minute" and seconds >= unit):
            return counted(seconds // unit, noun)
    return "less than a minute"


def rough_size(size: float) -> str:
    """Round a measured size. Requested and free sizes are shown exactly."""
    power = min(5, max(0, int(size).bit_length() - 1) // 10)
    return f"{number(size / 1024**power).replace(',', '')}{'BKMGTP'[power]}" if size else "0"


def near(moment: datetime, now: datetime, zone: ZoneInfo) -> str:
    local, today = moment.astimezone(zone), now.astimezone(zone).date()
    days = (local.date() - today).days
    if day := {-1: "yesterday", 0: "today", 1: "tomorrow"}.get(days):
        return f"{day} {local:%H:%M}"
    if 0 < days < 7:
        return f"{local:%A %H:%M}"
    year = "" if local.year == today.year else f" {local.year}"
    return f"{local.day} {local:%b}{year}, {local:%H:%M}"


def gpu_name(model: str) -> str:
    return re.sub(r"^(NVIDIA |GeForce |Tesla )+", "", model) or "GPU"


def gpu_kind(model: str, memory_bytes: int) -> str:
    """Name the model and its memory, which many models already have in their name."""
    name = gpu_name(model)
    return name if _MEMORY_IN_A_NAME.search(name) else f"{name} {round(memory_bytes / 1024**3)}G"


def named(name: str) -> Markup:
    """Mark a name in a sentence, so that "small" or "train" does not read as an ordinary word."""
    return Markup('<span class="named">{}</span>').format(name)


def names_marked(sentence: str | None) -> Markup:
    """Mark the names in a use case's sentence, which has them in straight quotes."""
    parts = _QUOTED_NAME.split(sentence or "")
    return Markup().join(named(part) if n % 2 else part for n, part in enumerate(parts))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]
