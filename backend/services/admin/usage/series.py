"""The time series of what one environment has held and used, for charts."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from backend.services.admin.usage.view import mean, mean_use
from backend.services.core import Actor, Lab
from backend.services.fleet.usage import accumulator, samples
from backend.services.fleet.usage.resolutions import FOR_CHARTS, MINUTE, moment, second
from backend.services.fleet.usage.samples import Figures, Kind
from backend.services.workloads.environments import records

ChartSpan = Literal["hour", "day", "week", "month"]


class Level(BaseModel, use_attribute_docstrings=True):
    """Mean values, over the part of the interval in which the environment held resources."""

    held: float | None
    """Null if the environment held none of this resource."""
    used: float | None
    """Null if it held none, or if its use was not measured."""


class EnvironmentPoint(BaseModel):
    at: datetime
    cpus: Level
    memory_bytes: Level
    gpus: Level
    gpu_memory_bytes: Level
    disk_bytes: Level


class EnvironmentSeries(BaseModel):
    span: ChartSpan
    start: datetime
    end: datetime
    step_seconds: int
    points: list[EnvironmentPoint]


def of_environment(
    lab: Lab, actor: Actor, name: str, span: ChartSpan = "hour", owner: str | None = None
) -> EnvironmentSeries:
    """Return the series across all starts and machines, up to the last whole minute."""
    grain, now = FOR_CHARTS[span], second(lab.now())
    assert grain.kept
    with lab.database.read() as session:
        record = records.find(lab, session, actor, name, owner)
        allocation = record.allocation
        until = allocation and accumulator.counted_until(session, allocation.start.machine_id)
        # A minute that its machine has yet to close would look like a stop.
        end = min(now, until or now) // MINUTE * MINUTE
        beyond = grain.slot(end - 1) + 1
        slots = [(grain.seconds, n) for n in range(beyond - grain.kept // grain.seconds, beyond)]
        subjects = [record.environment.id]
        found = samples.over_time(session.connection(), Kind.ENVIRONMENT, slots, subjects)
    points = [_point(grain.edge(slot[1]), found[slot]) for slot in slots]
    return EnvironmentSeries(
        span=span, start=points[0].at, end=moment(end), step_seconds=grain.seconds, points=points
    )


def _point(at: int, figures: Figures) -> EnvironmentPoint:
    def level(resource: str) -> Level:
        held, seconds = figures[f"held_{resource}"], figures["seconds"]
        if not held:
            return Level(held=None, used=None)
        return Level(held=mean(held, resource, seconds), used=mean_use(figures, resource, seconds))

    return EnvironmentPoint(
        at=moment(at),
        cpus=level("cpu"),
        memory_bytes=level("memory"),
        gpus=level("gpu"),
        gpu_memory_bytes=level("gpu_memory"),
        disk_bytes=level("disk"),
    )
