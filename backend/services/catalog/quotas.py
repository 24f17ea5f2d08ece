"""Admins set quotas and exceptions that expire, and members see the limits that result."""

from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import chain
from math import isfinite
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field
from sqlalchemy import Text
from sqlmodel import Session, case, col, func, or_, select

from backend.allocator import holds
from backend.allocator.calendar import moment, tick
from backend.allocator.portion import Portion
from backend.protocol.amounts import AnyNumber, AnySize, Duration, Priority, Whole
from backend.protocol.quantities import seconds_of, show_duration, show_size
from backend.services.accounts import directory, group_names
from backend.services.accounts.person_records import known
from backend.services.accounts.transactions import write_transaction
from backend.services.catalog.quota_rules import AT_ONCE, Quotas, Rule
from backend.services.core import Actor, Invalid, Lab, NotFound, audit, paging, topics
from backend.services.core.paging import WHOLE, Page, PageRequest
from backend.services.core.requests import GroupName
from backend.services.core.spans import TypedTime, Zoned, read_time
from backend.store.tables import Limits, Person, Quota

EACH_PERSON = "each person"


def _number(value: float) -> str:
    return f"{round(value, 2):g}"


def _duration(seconds: float) -> str:
    return show_duration(timedelta(seconds=seconds))


# For each stored limit: its name in the API, its unit, its label, and its formatter.
_LIMITS: dict[str, tuple[str, int, str, Callable[[Any], str]]] = {
    "cpu_millis": ("cpus", 1000, "CPUs at once", _number),
    "memory_bytes": ("memory", 1, "memory at once", show_size),
    "gpu_millis": ("gpus", 1000, "GPUs at once", _number),
    "gpu_hours": ("gpu_hours", 1, "GPU-hours booked ahead", _number),
    "longest_seconds": ("longest", 1, "longest lease", _duration),
    "disks": ("disks", 1, "disks kept", _number),
    "disk_bytes": ("disk", 1, "size of all disks", show_size),
    "priority": ("priority", 1, "highest priority", _number),
    "lab_percent": ("lab_percent", 1, "part of the lab without a time limit", "{:g}%".format),
    "lab_percent_seconds": ("lab_percent_for", 1, "time above that part", _duration),
}
_OF_A_PORTION = ("lab_percent", "lab_percent_seconds")


class QuotaView(BaseModel):
    id: str
    whose: str
    """A person, a group after an @, or "each person"."""
    until: datetime | None
    limits: dict[str, int | float]
    """Sizes are bytes, and `longest` and `lab_percent_for` are seconds."""
    in_words: str


class LimitView(BaseModel):
    whose: str
    limit: str
    label: str
    most: int | float
    used: int | float | None
    in_words: str
    until: datetime | None
    """When the exception that sets this limit ends."""


def listing(lab: Lab, actor: Actor, request: PageRequest = WHOLE) -> Page[QuotaView]:
    actor.must_be_admin("list everyone's quotas")
    # The people are loaded too, so that `view_of` finds them in the session.
    query = select(Quota, Person).outerjoin(Person, col(Person.id) == Quota.person_id)
    until = col(Quota.until)
    whose = func.coalesce(Person.name, "@" + func.nullif(Quota.group, "", type_=Text), EACH_PERSON)
    order = [whose, case((until.is_(None), 0), else_=1), Quota.id]
    with lab.database.read() as session:
        page = paging.fetch(
            session, query.where(or_(until.is_(None), until > lab.now())), request, order
        )
        return page.with_items(view_of(session, quota) for quota, _ in page)


def mine(lab: Lab, actor: Actor, request: PageRequest = WHOLE) -> Page[LimitView]:
    with lab.database.read() as session:
        return _limits(lab, session, session.get_one(Person, actor.id), request)


def of_person(lab: Lab, actor: Actor, name: str, request: PageRequest = WHOLE) -> Page[LimitView]:
    actor.must_be_admin("see another person's quota")
    with lab.database.read() as session:
        return _limits(lab, session, known(lab, session, name), request)


def _limits(lab: Lab, session: Session, person: Person, request: PageRequest) -> Page[LimitView]:
    quotas = Quotas(lab, session)
    rules, plain = quotas.rules(person), [name for name in _LIMITS if name not in _OF_A_PORTION]
    found = [_limit(rule, name) for rule in rules for name in plain if rule.most(name) is not None]
    portion = quotas.present_portion(person)
    # Most people never come near it, so it is listed once it counts something.
    if portion and portion.spans_above():
        found.append(_portion_limit(portion, lab.now()))
    return paging.of_computed(found, request, lambda limit: f"{limit.whose} {limit.limit}")


def _portion_limit(portion: Portion, now: datetime) -> LimitView:
    used, end = portion.time_above(tick(now)), portion.applies[1]
    hours = timedelta(hours=used // timedelta(hours=1))
    return LimitView(
        whose="your quota",
        limit="lab_percent_for",
        label=f"over {portion.percent:g}% of lab",
        most=portion.longest.total_seconds(),
        used=used.total_seconds(),
        in_words=f"{show_duration(hours) if hours else 0} of {show_duration(portion.longest)}",
        until=moment(end) if isfinite(end) else None,
    )


def view_of(session: Session, quota: Quota) -> QuotaView:
    whose = f"@{quota.group}" if quota.group else EACH_PERSON
    if quota.person_id:
        whose = session.get_one(Person, quota.person_id).name
    named = {stored: _in_units(stored, most) for stored, most in quota.limits if most is not None}
    return QuotaView(
        id=quota.id,
        whose=whose,
        until=quota.until,
        limits={_LIMITS[stored][0]: most for stored, most in named.items()},
        in_words=", ".join(f"{_LIMITS[s][2]} {_LIMITS[s][3](most)}" for s, most in named.items()),
    )


def _limit(rule: Rule, stored: str) -> LimitView:
    name, _, label, show = _LIMITS[stored]
    until, most = rule.over_time(stored)[0]
    most, used = _in_units(stored, most), _used(rule, stored)
    return LimitView(
        whose=rule.whose,
        limit=name,
        label=label,
        most=most,
        used=used,
        in_words=show(most) if used is None else f"{show(used)} of {show(most)}",
        until=until,
    )


def _used(rule: Rule, stored: str) -> float | None:
    if stored in AT_ONCE:
        now = tick(rule.lab.now())
        guarantees = chain.from_iterable(map(holds.guaranteed, rule.leases))
        present = (hold[0] for hold in guarantees if hold[1] <= now < hold[2])
        return _in_units(stored, sum(getattr(lease, stored) for lease in present))
    if stored == "gpu_hours":
        return rule.gpu_hours
    return {"disks": len(rule.disks), "disk_bytes": sum(rule.disks)}.get(stored)


def _in_units(stored: str, amount: float) -> float:
    unit = _LIMITS[stored][1]
    return amount if unit == 1 else amount / unit


def _without_sign(value: object) -> object:
    return value.strip().removesuffix("%") if isinstance(value, str) else value


Percent = Annotated[AnyNumber, Field(ge=1, le=100), BeforeValidator(_without_sign)]


class NewQuota(Zoned):
    """Without a person or a group, this is the default quota of each person."""

    person: str | None = Field(default=None, max_length=256)
    group: GroupName | None = None
    """The quota limits the total of all members of this group."""
    until: TypedTime | None = None
    """An end makes this an exception, whose limits override those of the permanent quota."""
    cpus: AnyNumber | None = None
    memory: AnySize | None = None
    gpus: AnyNumber | None = None
    gpu_hours: AnyNumber | None = None
    """The maximum number of GPU-hours that can be booked ahead."""
    longest: Duration | None = None
    """The maximum length of one guarantee or reservation."""
    disks: Annotated[Whole, Field(ge=0, le=10**6)] | None = None
    """The maximum number of environments, including stopped ones."""
    disk: AnySize | None = None
    priority: Annotated[Priority, Field(ge=0)] | None = None
    """The highest queue priority that can be requested."""
    lab_percent: Percent | None = None
    """The percentage of the lab that can be guaranteed with no time limit. 100 turns the limit off.
    """
    lab_percent_for: Duration | None = None
    """How long more than `lab_percent` can be guaranteed, within any period twice as long."""

    def limits(self) -> Limits:
        given = {}
        for stored, (name, unit, *_) in _LIMITS.items():
            if isinstance(value := getattr(self, name), timedelta):
                given[stored] = seconds_of(value)
            elif value is not None:
                given[stored] = value if unit == 1 else round(value * unit)
        return Limits.model_validate(given)


def put(lab: Lab, actor: Actor, request: NewQuota) -> QuotaView:
    """Replace the earlier quota or exception. Existing guarantees do not change."""
    actor.must_be_admin("set quotas")
    if request.person is not None and request.group is not None:
        raise Invalid("person and group cannot both be given.", field="group")
    if request.group == "":
        raise Invalid("group must not be empty.", field="group")
    if request.group and (request.lab_percent or request.lab_percent_for):
        raise Invalid(
            "lab_percent and lab_percent_for apply to one person at a time. Leave out the group.",
            field="group",
        )
    if request.limits() == Limits():
        raise Invalid("A quota needs at least one limit, such as gpus.")
    if request.group:
        group_names.must_exist(lab, actor, request.group)
    quota = Quota(group=request.group, limits=request.limits())
    if request.until is not None:
        quota.until = read_time("until", request.until, request.zone(actor.zone), lab.now())
    if request.person is not None:
        quota.person_id = directory.in_person_field(lab, actor, request.person)
    with write_transaction(lab, actor) as session:
        same = select(Quota).where(Quota.person_id == quota.person_id, Quota.group == quota.group)
        for old in session.exec(same).all():
            if bool(old.until) == bool(quota.until):
                session.delete(old)
        session.add(quota)
        return _changed(lab, session, actor, "quota.set", quota)


def remove(lab: Lab, actor: Actor, quota_id: str) -> None:
    actor.must_be_admin("remove quotas")
    with write_transaction(lab, actor) as session:
        if not (quota := session.get(Quota, quota_id)):
            raise NotFound("There is no such quota.")
        session.delete(quota)
        _changed(lab, session, actor, "quota.remove", quota)


def _changed(lab: Lab, session: Session, actor: Actor, action: str, quota: Quota) -> QuotaView:
    shown = view_of(session, quota)
    until = f" Until {quota.until:%Y-%m-%d %H:%M} UTC." if quota.until else ""
    audit.record(lab, session, actor, action, shown.whose, f"{shown.in_words}.{until}")
    topics.announce(session, topics.CAPACITY, topics.QUOTAS)
    return shown
