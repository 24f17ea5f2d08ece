"""Converts sums of samples into the hours and mean values that reports and charts show."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from backend.protocol.quantities import MIB
from backend.services.fleet.usage.resolutions import HOUR, moment
from backend.services.fleet.usage.samples import Figures

By = Literal["person", "group", "machine"]
Step = Literal["quarter-hour", "hour", "day", "month"]

_IN_AN_HOUR = {"cpu": 1000 * HOUR, "memory": 1024 * HOUR, "gpu": 1000 * HOUR}
# The factors from the stored units to CPUs, GPUs and bytes.
_UNITS = {"cpu": 1 / 1000, "memory": MIB, "gpu": 1 / 1000, "gpu_memory": MIB, "disk": MIB}


class Hours(BaseModel, use_attribute_docstrings=True):
    leased: float
    booked: float
    """The part of `leased` that was reserved, but not used by an environment."""
    unmeasured: float
    """The part of `leased` whose use was not measured."""
    used: float | None
    """The measured use. Null if nothing was measured."""
    used_share: float | None
    """`used` divided by the measured part of `leased`."""
    offered: float | None
    """In a report by machine: the capacity that the machine offered."""
    outside: float | None
    """In a report by machine: what was used outside Labyard."""
    lent: float | None
    """In a report by machine: idle capacity that was lent. It is not in `leased` or `used`."""


class UsageRow(BaseModel):
    name: str
    cpu_hours: Hours
    memory_gib_hours: Hours
    gpu_hours: Hours


class Means(BaseModel, use_attribute_docstrings=True):
    leased: float
    used: float | None
    """Null if nothing was measured."""
    offered: float | None
    outside: float | None


class UsagePoint(BaseModel):
    at: datetime
    cpus: Means
    memory_bytes: Means
    gpus: Means
    used_gpu_memory_bytes: float | None
    used_disk_bytes: float | None


class UsageReport(BaseModel, use_attribute_docstrings=True):
    by: By
    start: datetime
    end: datetime
    """`start` and `end` are rounded to the intervals in which usage is still stored."""
    time_zone: str
    when: str
    rows: list[UsageRow]
    """Sorted by what was held, largest first: by GPUs, and then by CPUs."""
    total: UsageRow
    """Someone who is in several groups is counted once."""
    step: Step
    series: list[UsagePoint]
    """The total over time."""


def mean(amount: float, resource: str, seconds: int) -> float:
    return round(amount * _UNITS[resource] / seconds, 0 if _UNITS[resource] > 1 else 3)


def mean_use(figures: Figures, resource: str, seconds: int) -> float | None:
    """Extrapolate from the measured part, so that a gap does not pull the mean towards zero."""
    held, watched = figures[f"held_{resource}"], figures[f"watched_{resource}"]
    if not watched:
        return None if held else 0
    return mean(figures[f"used_{resource}"] * held / watched, resource, seconds)


def figures_needed(of_machines: bool) -> list[str]:
    """Return the columns of `Sample` that `row_of` reads."""
    parts = ["held", "watched", "used", "booked"]
    parts += ["offered", "outside", "lent"] if of_machines else []
    named = [f"{part}_{resource}" for part in parts for resource in _IN_AN_HOUR]
    return [*named, "heard_seconds"] if of_machines else named


def row_of(name: str, figures: Figures, of_machines: bool) -> UsageRow:
    cpu, memory, gpu = (_hours(figures, resource, of_machines) for resource in _IN_AN_HOUR)
    return UsageRow(name=name, cpu_hours=cpu, memory_gib_hours=memory, gpu_hours=gpu)


def point_of(start: int, end: int, figures: Figures, of_machines: bool) -> UsagePoint:
    seconds, heard = end - start, figures["heard_seconds"]

    def use(resource: str) -> float | None:
        return None if of_machines and not heard else mean_use(figures, resource, seconds)

    def means(resource: str) -> Means:
        leased = figures[f"held_{resource}"] + figures[f"booked_{resource}"]
        offered = outside = None
        if of_machines:
            offered = mean(figures[f"offered_{resource}"], resource, seconds)
        if of_machines and heard:
            outside = figures[f"outside_{resource}"] * figures["seconds"] / heard
            outside = mean(outside, resource, seconds)
        return Means(
            leased=mean(leased, resource, seconds),
            used=use(resource),
            offered=offered,
            outside=outside,
        )

    return UsagePoint(
        at=moment(start),
        cpus=means("cpu"),
        memory_bytes=means("memory"),
        gpus=means("gpu"),
        used_gpu_memory_bytes=use("gpu_memory"),
        used_disk_bytes=use("disk"),
    )


def _hours(figures: Figures, resource: str, of_machines: bool) -> Hours:
    unit = _IN_AN_HOUR[resource]
    held, watched = figures[f"held_{resource}"], figures[f"watched_{resource}"]
    used, booked = figures[f"used_{resource}"], figures[f"booked_{resource}"]
    is_known, is_heard = watched or not held, of_machines and figures["heard_seconds"]
    return Hours(
        leased=round((held + booked) / unit, 3),
        booked=round(booked / unit, 3),
        unmeasured=round(max(0, held - watched) / unit, 3),
        used=round(used / unit, 3) if is_known else None,
        used_share=round(used / (watched + booked), 3) if is_known and watched + booked else None,
        offered=round(figures[f"offered_{resource}"] / unit, 3) if of_machines else None,
        outside=round(figures[f"outside_{resource}"] / unit, 3) if is_heard else None,
        lent=round(figures[f"lent_{resource}"] / unit, 3) if of_machines else None,
    )
