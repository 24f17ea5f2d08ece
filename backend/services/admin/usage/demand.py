"""The report on unmet demand by kind of hardware, which shows what to buy next."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from statistics import median
from typing import Any

from pydantic import BaseModel
from sqlmodel import col, or_, select

from backend.protocol.times import show_span
from backend.services.admin.usage.period import Period
from backend.services.core import Actor, Lab
from backend.services.scheduler.unmet_demand import Short
from backend.store.tables import Person, UnmetDemand

_HOUR = timedelta(hours=1)
# Someone who tries again on the next working morning still wants the same thing.
_SAME_NEED_WITHIN = timedelta(days=3)
_IN_WORDS: dict[Short, str] = {
    "gpus": "GPUs",
    "processor": "Processor",
    "labels": "Labelled machines",
    "memory": "Memory",
    "cpus": "CPUs",
    "disk": "Disk",
    "uptime": "A machine was down",
}


class DemandRow(BaseModel, use_attribute_docstrings=True):
    short: Short
    """What was lacking. `uptime` means a machine was offline, drained or in maintenance."""
    short_in_words: str
    hardware: str
    """The hardware that was requested."""
    never_fits: bool
    """Whether the request is too large for every machine, even an empty one."""
    people: list[str]
    needs: int
    """One person's repeated requests count as one need, until three days pass without any."""
    refusals: int
    waits: int
    still_waiting: int
    given_up: int
    """The number of requests that left the queue without starting."""
    waited_hours: float
    """The total time that requests waited in the queue, within the report's period."""
    median_wait_hours: float | None
    longest_wait_hours: float | None
    most_cpus: float
    most_memory_bytes: int
    most_disk_bytes: int
    most_gpus: float
    last_at: datetime


class DemandReport(BaseModel, use_attribute_docstrings=True):
    start: datetime
    end: datetime
    time_zone: str
    when: str
    rows: list[DemandRow]
    """The hardware that most people lacked comes first."""


def demand(lab: Lab, actor: Actor, asked: Period) -> DemandReport:
    actor.must_be_admin("see the demand for hardware")
    zone, now = asked.zone(actor.zone), lab.now()
    start, end = asked.read(zone, now)
    columns: list[Any] = [*UnmetDemand.metadata.tables["need"].columns, Person.name]
    query = select(*columns).join(Person).order_by(col(UnmetDemand.began_at))
    ended_at = col(UnmetDemand.ended_at)
    query = query.where(or_(ended_at.is_(None), ended_at >= start), UnmetDemand.began_at <= end)
    alike = defaultdict(list)
    with lab.database.read() as session:
        for need in session.exec(query):
            alike[need.short, need.hardware, need.never].append(need)
    rows = [_row(needs, start, end) for needs in alike.values()]
    rows.sort(key=lambda row: (-len(row.people), -row.needs, -row.waited_hours, row.hardware))
    when = show_span(start, end, zone)
    return DemandReport(start=start, end=end, time_zone=zone.key, when=when, rows=rows)


def _row(needs: Sequence[Any], start: datetime, end: datetime) -> DemandRow:
    first, waits = needs[0], [need for need in needs if need.environment_id]
    hours = [(min(need.ended_at or end, end) - max(need.began_at, start)) / _HOUR for need in waits]
    latest: dict[str, datetime] = {}
    count = 0
    for need in needs:
        before = latest.get(need.name)
        count += not before or need.began_at - before > _SAME_NEED_WITHIN
        latest[need.name] = max(need.ended_at or end, before or start)
    return DemandRow(
        short=first.short,
        short_in_words=_IN_WORDS[first.short],
        hardware=first.hardware,
        never_fits=first.never,
        people=sorted(latest),
        needs=count,
        refusals=sum(need.refusals for need in needs),
        waits=len(waits),
        still_waiting=sum(not need.ended_at for need in waits),
        given_up=sum(bool(need.ended_at) and not need.was_served for need in waits),
        waited_hours=round(sum(hours), 3),
        median_wait_hours=round(median(hours), 3) if hours else None,
        longest_wait_hours=round(max(hours), 3) if hours else None,
        most_cpus=max(need.cpu_millis for need in needs) / 1000,
        most_memory_bytes=max(need.memory_bytes for need in needs),
        most_disk_bytes=max(need.disk_bytes for need in needs),
        most_gpus=max(need.gpu_millis for need in needs) / 1000,
        last_at=min(max(latest.values()), end),
    )
