"""Local groups, such as a class. Any member can make one, and is then its teacher.

People are added without being asked, so they can leave, and a teacher has no right over their work.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import Annotated

from pydantic import BaseModel, Field
from sqlmodel import Session, col, func, select

from backend.protocol.names import Label, folded
from backend.protocol.quantities import first_few, quoted
from backend.services.accounts import (
    account_status,
    audiences,
    directory,
    group_names,
    group_records,
    person_records,
    rosters,
)
from backend.services.accounts.group_records import IS_LOCAL
from backend.services.accounts.transactions import write_transaction
from backend.services.core import (
    Actor,
    Conflict,
    Forbidden,
    Invalid,
    Lab,
    NotFound,
    Request,
    audit,
    paging,
)
from backend.services.core.paging import WHOLE, Page, PageRequest
from backend.store.tables import Membership, Person, Reservation

_MOST_GROUPS_OF_ONE_TEACHER = 50


class NewGroup(Request):
    name: Label


class NewMembers(Request):
    people: list[Annotated[str, Field(max_length=4096)]] = Field(max_length=rosters.MOST_PEOPLE)
    """User names or mail addresses."""
    as_teachers: bool = False
    """Add them as teachers, who can manage the group and its reservations."""


class NewRoster(Request):
    roster: str = Field(max_length=500_000)
    """The text of a CSV file, or one user name on each line."""
    column: str = Field(default="", max_length=200)
    """The heading of the column with the user names, if it is not a usual one."""
    keep: bool = False
    """Keep the members who are not in the roster. Teachers always stay."""
    dry_run: bool = False


class LocalGroupView(BaseModel):
    name: str
    teachers: list[str]
    members: list[str] | None
    """The members who are not teachers. Only teachers and admins see them."""


class SkippedRow(BaseModel):
    row: int
    text: str


class RosterChange(BaseModel):
    column: str
    """The heading of the column that was read. Empty for a plain list."""
    added: list[str]
    removed: list[str]
    unchanged: list[str]
    skipped: list[SkippedRow]
    """The rows that name nobody who may use this lab."""


def listing(lab: Lab, actor: Actor, request: PageRequest = WHOLE) -> Page[LocalGroupView]:
    """List the actor's local groups. An admin sees all."""
    name = col(Membership.folded_name)
    query = select(name).where(IS_LOCAL).group_by(name)
    if not actor.is_admin:
        query = query.where(Membership.person_id == actor.id)
    with lab.database.read() as session:
        page = paging.fetch(session, query, request, [name])
        return page.with_items(_views(session, actor, page.items))


def show(lab: Lab, actor: Actor, name: str) -> LocalGroupView:
    with lab.database.read() as session:
        return _visible(session, actor, name)


def create(lab: Lab, actor: Actor, request: NewGroup) -> LocalGroupView:
    actor.must_not_be_read_only()
    name = request.name
    is_taken = name in group_names.in_settings(lab) or group_names.is_in_directory(lab, name)
    with write_transaction(lab, actor) as session:
        if is_taken or group_records.is_in_use(session, name):
            detail = f"The name {quoted(name)} is in use for a group or a person. Choose another."
            raise Conflict(detail, "name_taken", field="name")
        if len(actor.teaches) >= _MOST_GROUPS_OF_ONE_TEACHER:
            detail = (
                f"You can teach at most {_MOST_GROUPS_OF_ONE_TEACHER} groups. Delete an old one "
                "first."
            )
            raise Conflict(detail, "over_quota")
        _change(session, name, [actor.id], (), as_teachers=True)
        audit.record(lab, session, actor, "group.create", name)
        return _visible(session, actor, name)


def delete(lab: Lab, actor: Actor, name: str) -> None:
    """Its quotas go too, and whatever was shared with it. The members' work is not touched."""
    with write_transaction(lab, actor) as session:
        name = _managed(session, actor, name).name
        booked = select(Reservation.name).where(col(Reservation.ended_at).is_(None))
        if names := session.exec(booked.where(Reservation.group == name)).all():
            raise Conflict(
                f"The group {quoted(name)} still has reservations. Cancel them first: "
                f"{first_few(sorted(names))}.",
                "in_use",
            )
        group_records.rename(session, name, None)
        audit.record(lab, session, actor, "group.delete", name)


def add(lab: Lab, actor: Actor, name: str, request: NewMembers) -> LocalGroupView:
    """If one name is unknown, nobody is added."""
    _must_be_able_to_change(lab, actor, name)
    words = " ".join(audiences.words_in(request.people)).replace(";", " ").split()
    if not 0 < len(words) <= rosters.MOST_PEOPLE:
        raise Invalid(f"Name 1 to {rosters.MOST_PEOPLE:,} people to add.", field="people")
    found = {word: _find(lab, actor, word) for word in words}
    if unknown := [quoted(word) for word, person in found.items() if not person]:
        detail = f"Nobody who may use this lab is named {first_few(unknown)}. Nobody was added."
        raise Invalid(detail, field="people")
    people = {person.id: person.name for person in found.values() if person}
    with write_transaction(lab, actor) as session:
        name = _managed(session, actor, name).name
        _change(session, name, people, (), request.as_teachers)
        what = f"{', '.join(people.values())}{', as teachers' if request.as_teachers else ''}."
        audit.record(lab, session, actor, "group.add", name, what)
        return _visible(session, actor, name)


def remove(lab: Lab, actor: Actor, name: str, typed: str) -> None:
    """Anyone can remove themselves. An environment that runs in a seat keeps running."""
    wanted = person_records.name_from(lab, typed)
    with write_transaction(lab, actor) as session:
        group = (_visible if wanted == actor.name else _managed)(session, actor, name)
        ids = {person.name: person.id for _, person in group_records.members(session, group.name)}
        if wanted not in ids:
            raise NotFound(f"{quoted(typed)} is not in the group {quoted(group.name)}.")
        if group.teachers == [wanted]:
            detail = f"{wanted} is the only teacher. Add another teacher, or delete the group."
            raise Conflict(detail, "last_teacher")
        _change(session, group.name, (), [ids[wanted]])
        audit.record(lab, session, actor, "group.remove", group.name, f"{wanted}.")


def import_roster(lab: Lab, actor: Actor, name: str, request: NewRoster) -> RosterChange:
    _must_be_able_to_change(lab, actor, name)
    roster = rosters.read(request.roster, request.column.strip())
    found = {text: _find(lab, actor, text, request.dry_run) for text in roster.names}
    listed = {person.id: person.name for person in found.values() if person}
    if not listed:
        raise Invalid(
            f"Nobody in the roster may use this lab: {first_few(list(map(quoted, found)))}. "
            "Check that these are the names with which people sign in.",
            field="roster",
        )
    transaction = lab.database.read() if request.dry_run else write_transaction(lab, actor)
    with transaction as session:
        name = _managed(session, actor, name).name
        rows = group_records.members(session, name)
        present = {person.id for _, person in rows}
        removed = {
            person.id: person.name
            for row, person in rows
            if not (request.keep or row.is_teacher or person.id in listed)
        }
        change = RosterChange(
            column=roster.column,
            added=sorted(listed[key] for key in listed.keys() - present),
            removed=sorted(removed.values()),
            unchanged=sorted(listed[key] for key in listed.keys() & present),
            skipped=[
                SkippedRow(row=roster.names[text], text=text[:200])
                for text, person in found.items()
                if not person
            ],
        )
        if request.dry_run:
            return change
        _change(session, name, listed, removed)
        added, gone = (", ".join(names) or "nobody" for names in (change.added, change.removed))
        audit.record(lab, session, actor, "group.import", name, f"Added {added}. Removed {gone}.")
        return change


def _find(lab: Lab, actor: Actor, text: str, is_preview: bool = False) -> Person | None:
    """An address counts only if it is exactly one person's, or has the directory's own domain."""
    if is_preview and (newcomer := _newcomer(lab, text)):
        return newcomer
    try:
        condition = col(Person.id) == directory.find(lab, actor, text)
    except NotFound:
        condition = func.lower(Person.mail) == folded(text)
    with lab.database.read() as session:
        people = session.exec(select(Person).where(condition))
        active = [person for person in people if account_status.is_active(lab, person)]
    return active[0] if len(active) == 1 else None


def _newcomer(lab: Lab, text: str) -> Person | None:
    """Return someone who could sign in but never has. Unlike `directory.find`, store nothing."""
    name = person_records.name_from(lab, text)
    with lab.database.read() as session:
        if person_records.named(session, name):
            return None
    if not (entry := directory.entry_named(lab, name)):
        return None
    with lab.database.read() as session:
        if directory.known_as(session, entry) or directory.obstacle(lab, session, entry):
            return None
    return Person(id=entry.name, name=entry.name, created_at=lab.now())


def _change(
    session: Session,
    name: str,
    added: Collection[str],
    removed: Collection[str],
    as_teachers: bool = False,
) -> None:
    rows = {person.id: row for row, person in group_records.members(session, name)}
    if len({*rows, *added}) - len(removed) > rosters.MOST_PEOPLE:
        raise Conflict(f"A group can have at most {rosters.MOST_PEOPLE:,} members.", "over_quota")
    for key in added:
        new = Membership(person_id=key, name=name, folded_name=name, dn="", is_local=True)
        session.add(row := rows.get(key, new))
        row.is_teacher |= as_teachers
    for key in removed:
        session.delete(rows[key])
    group_records.note_change(session, [*added, *removed])


def _must_be_able_to_change(lab: Lab, actor: Actor, name: str) -> None:
    """Check this before the directory is asked about many names."""
    actor.must_not_be_read_only()
    with lab.database.read() as session:
        _managed(session, actor, name)


def _managed(session: Session, actor: Actor, name: str) -> LocalGroupView:
    group = _visible(session, actor, name)
    if group.members is None:
        raise Forbidden(f"Only its teachers can change this group: {', '.join(group.teachers)}.")
    return group


def _visible(session: Session, actor: Actor, typed: str) -> LocalGroupView:
    """A group that the actor is not in gives the same error as a missing one."""
    if views := _views(session, actor, [folded(typed).removeprefix("@")]):
        return views[0]
    raise NotFound(f"You are in no local group named {quoted(typed)}. See: labyard groups list")


def _views(session: Session, actor: Actor, names: Collection[str]) -> list[LocalGroupView]:
    query = select(Membership.name, Person.name, Membership.is_teacher).join(Person)
    query = query.where(IS_LOCAL, col(Membership.folded_name).in_(names))
    teachers, members = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for group, person, is_teacher in session.exec(query.order_by(Person.name)):
        (teachers if is_teacher else members)[group].append(person)
    return [
        LocalGroupView(
            name=name, teachers=teachers[name], members=members[name] if is_manager else None
        )
        for name in names
        if teachers[name] or members[name]
        if (is_manager := actor.is_admin or actor.name in teachers[name])
        or actor.name in members[name]
    ]
