"""The usage report, which compares leased and used amounts by person, group or machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

from pydantic import Field
from sqlalchemy import BigInteger, Subquery, cast, func, literal, union
from sqlmodel import Session, col, or_, select

from backend.protocol.names import folded
from backend.protocol.quantities import quoted
from backend.protocol.times import show_span
from backend.services.accounts.person_records import name_from
from backend.services.admin.usage import view
from backend.services.admin.usage.period import Period
from backend.services.admin.usage.view import By, Step, UsagePoint, UsageReport, UsageRow
from backend.services.core import Actor, Forbidden, Invalid, Lab, NotFound, paging
from backend.services.core.paging import WHOLE, Page, PageRequest
from backend.services.core.requests import GroupName
from backend.services.fleet.usage import samples
from backend.services.fleet.usage.resolutions import (
    MINUTE,
    Resolution,
    Slot,
    cover,
    finest_at,
    for_reports,
    moment,
    second,
)
from backend.services.fleet.usage.samples import THE_LAB, Figures, Kind
from backend.store.tables import Machine, Membership, Person

_MOST_POINTS = 400
# Some machines have yet to close the last minute, which would make a shorter one dip.
_SHORTEST_LAST_STEP = 10 * MINUTE
NO_GROUP = "(no group)"


@dataclass(frozen=True)
class Scope:
    kind: Kind
    rows: Subquery
    """Each row's `name`, once with each `subject` that belongs to it."""
    subjects: Any
    """A query for all subjects. None means the whole lab."""


class UsageQuestion(Period):
    by: By = "person"
    name: str | None = Field(default=None, max_length=256)
    """Only this person, group or machine."""
    group: GroupName | None = None
    """In a report by person, include only the members of this group."""


def usage(lab: Lab, actor: Actor, asked: UsageQuestion) -> UsageReport:
    return paged_usage(lab, actor, asked, WHOLE)[0]


def paged_usage(
    lab: Lab, actor: Actor, asked: UsageQuestion, request: PageRequest
) -> tuple[UsageReport, Page[UsageRow]]:
    """Report up to the last whole minute. The total and the series cover all pages."""
    grains, zone, at = for_reports(lab.settings.portal.zone), asked.zone(actor.zone), lab.now()
    now = second(at) // MINUTE * MINUTE
    with lab.database.read() as session:
        scope = _scope_of(lab, session, actor, asked.by, asked.name, asked.group)
        since, until = map(second, asked.read(zone, at))
        start, end = on_edges(grains, since, until, now)
        step = _step(grains, start, end, now)
        slots = cover(grains, start, end, now)
        rows = _rows(session, scope, slots, request)
        total = samples.together(_over_time(session, scope, slots).values())
        series = _series(session, scope, grains[: step + 1], start, end, now)
    report = UsageReport(
        by=asked.by,
        start=moment(start),
        end=moment(end),
        time_zone=zone.key,
        when=show_span(moment(start), moment(end), zone),
        rows=rows.items,
        total=view.row_of("total", total, scope.kind is Kind.MACHINE),
        step=get_args(Step)[step],
        series=series,
    )
    return report, rows


def on_edges(grains: Sequence[Resolution], start: int, end: int, now: int) -> tuple[int, int]:
    """Round the start and the end alike, so that reports on consecutive periods add up."""

    def around(at: int) -> tuple[int, int]:
        grain = finest_at(grains, at, now)
        return grain.edge(grain.slot(at)), min(now, grain.edge(grain.slot(at) + 1))

    def nearest(at: int) -> int:
        return min(around(at), key=lambda edge: abs(edge - at))

    first, last = nearest(min(start, now)), now if end >= now else nearest(end)
    return (first, last) if first < last else around(min(start, now - 1))


def _step(grains: Sequence[Resolution], start: int, end: int, now: int) -> int:
    *finer, _ = grains
    fitting = (
        number
        for number, grain in enumerate(finer)
        if grain.reaches(start, now) and end - start <= _MOST_POINTS * grain.seconds
    )
    return next(fitting, len(finer))


def _rows(
    session: Session, scope: Scope, slots: list[Slot], request: PageRequest
) -> Page[UsageRow]:
    """The rows are ranked by two sums, and only those on the page are summed in full."""
    name, subject = scope.rows.c.name, scope.rows.c.subject
    parts = ["subject", "held_gpu", "booked_gpu", "held_cpu", "booked_cpu"]
    sample = samples.in_slots(scope.kind, slots, scope.subjects, parts).c
    gpu = func.sum(sample.held_gpu + sample.booked_gpu).label("gpu")
    cpu = func.sum(sample.held_cpu + sample.booked_cpu).label("cpu")
    leased = select(sample.subject, gpu, cpu).group_by(sample.subject).subquery().c
    order = [*(cast(func.sum(part), BigInteger).desc() for part in (leased.gpu, leased.cpu)), name]
    query = select(name).where(subject == leased.subject).group_by(name)
    page = paging.fetch(session, query, request, order, [name], is_costly=True)

    of_machines = scope.kind is Kind.MACHINE
    needed, subjects = view.figures_needed(of_machines), scope.subjects
    if request.limit:
        subjects = select(subject).where(name.in_(page.items)).correlate(None)
    rows = samples.in_slots(scope.kind, slots, subjects, ["subject", *needed])
    named = select(name, *rows.c).where(subject == rows.c.subject).subquery()
    figures = samples.sums(session.connection(), named, [named.c.name], needed)
    return page.with_items(view.row_of(key, figures[key,], of_machines) for key in page)


def _over_time(session: Session, scope: Scope, slots: list[Slot]) -> dict[Slot, Figures]:
    if scope.subjects is None:  # The whole lab has samples of its own, which need not be summed.
        return samples.over_time(session.connection(), Kind.LAB, slots, [THE_LAB])
    return samples.over_time(session.connection(), scope.kind, slots, scope.subjects)


def _series(
    session: Session, scope: Scope, grains: Sequence[Resolution], start: int, end: int, now: int
) -> list[UsagePoint]:
    steps = {(a, b): cover(grains, a, b, now) for _, a, b in grains[-1].pieces(start, end)}
    found = _over_time(session, scope, [slot for covering in steps.values() for slot in covering])
    *earlier, (since, _) = steps
    # In a new lab, it is all that there is to show.
    has_earlier = any(slot in found for span in earlier for slot in steps[span])
    if has_earlier and end - since < _SHORTEST_LAST_STEP:
        del steps[since, end]
    of_machines = scope.kind is Kind.MACHINE
    return [
        view.point_of(*span, samples.together(found[slot] for slot in covering), of_machines)
        for span, covering in steps.items()
    ]


def _scope_of(
    lab: Lab, session: Session, actor: Actor, by: By, name: str | None, group: str | None
) -> Scope:
    if group and by != "person":
        raise Invalid(
            "group can be used only in a report by person. For this report, give a name instead.",
            field="group",
        )
    if by == "person":
        scope = _people(lab, session, actor, name, group)
    else:
        scope = (_groups if by == "group" else _machines)(actor, name)
    if name and not paging.count(session, select(scope.rows.c.name)):
        raise NotFound(f"There is no {by} named {quoted(name)} whose usage you can see.")
    return scope


def _people(lab: Lab, session: Session, actor: Actor, name: str | None, group: str | None) -> Scope:
    which: list[Any] = []
    if not actor.is_admin:
        which.append(or_(Person.id == actor.id, col(Person.id).in_(_members(*actor.manages))))
    if name:
        which.append(Person.name == name_from(lab, name))
    if group:
        _scope_of(lab, session, actor, "group", group, None)  # Refuses a group that is hidden.
        which.append(col(Person.id).in_(_members(group)))
    subjects = select(Person.id).where(*which) if which else None
    return Scope(Kind.PERSON, _names(Person.name, Person.id).where(*which).subquery(), subjects)


def _groups(actor: Actor, name: str | None) -> Scope:
    """Groups are counted by their current members."""
    if not actor.is_admin and not actor.manages:
        raise Forbidden("Only an admin or a group's manager may see the usage of a group.")
    which: list[Any] = [] if actor.is_admin else [col(Membership.folded_name).in_(actor.manages)]
    if name:
        which.append(Membership.folded_name == folded(name).removeprefix("@"))
    rows = _names(Membership.folded_name, Membership.person_id).where(*which).distinct()
    if which:
        return Scope(Kind.PERSON, rows.subquery(), select(Membership.person_id).where(*which))
    is_alone = col(Person.id).not_in(select(Membership.person_id))
    rows = union(rows, _names(literal(NO_GROUP), Person.id).where(is_alone))
    return Scope(Kind.PERSON, rows.subquery(), None)


def _machines(actor: Actor, name: str | None) -> Scope:
    actor.must_be_admin("see the usage of machines")
    which = [Machine.name == folded(name)] if name else []
    subjects = select(Machine.id).where(*which) if which else None
    return Scope(Kind.MACHINE, _names(Machine.name, Machine.id).where(*which).subquery(), subjects)


def _members(*groups: str) -> Any:
    return select(Membership.person_id).where(col(Membership.folded_name).in_(groups))


def _names(name: Any, subject: Any) -> Any:
    return select(name.label("name"), subject.label("subject"))
