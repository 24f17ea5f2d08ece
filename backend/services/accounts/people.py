"""People and their groups as others see them, and the preferences that a person sets."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, Literal, get_args

from pydantic import BaseModel
from sqlalchemy import ColumnElement, case, false, func, tuple_
from sqlmodel import Session, col, select

from backend.identity.directory.entries import Group
from backend.services.accounts import account_status, person_records
from backend.services.accounts.transactions import write_transaction
from backend.services.core import Actor, Lab, Request, audit, paging, topics
from backend.services.core.paging import WHOLE, Page, PageRequest
from backend.services.core.spans import ZoneName
from backend.store.expressions import contains
from backend.store.tables import NOBODY, Membership, Person, Role, Source

State = Literal["active", "blocked", "barred"]


class PersonView(BaseModel):
    name: str
    uid: int
    gid: int
    groups: tuple[str, ...]
    role: Role
    manages: tuple[str, ...]
    source: Source
    home: str | None
    shell: str | None
    mail: str | None
    campus_id: str | None
    """Only a local account has one here. The directory holds those of other people."""
    time_zone: str
    has_own_time_zone: bool
    state: State
    """An admin makes a person "blocked". The directory makes them "barred"."""
    detail: str


def me(lab: Lab, actor: Actor) -> PersonView:
    with lab.database.read() as session:
        return view_of(lab, session, session.get_one(Person, actor.id))


def show(lab: Lab, actor: Actor, name: str) -> PersonView:
    actor.must_be_admin("look people up")
    with lab.database.read() as session:
        return view_of(lab, session, person_records.known(lab, session, name))


def everyone(lab: Lab, actor: Actor, request: PageRequest = WHOLE) -> Page[PersonView]:
    """List the local accounts, and the people of the directory who have signed in here."""
    actor.must_be_admin("list people")
    with lab.database.read() as session:
        search = _search(lab, session) if request.search else []
        query = select(Person).where(Person.id != NOBODY)
        page = paging.fetch(session, query, request, [Person.name], search)
        groups = person_records.groups_of_each(session, page.items)
        return page.with_items(_view(lab, person, groups[person.id]) for person in page)


def is_barred(lab: Lab) -> ColumnElement[bool]:
    """Give `account_status.disabled_reason` as a condition."""
    by_directory = func.coalesce(Person.barred, "") != ""
    return by_directory if lab.settings.ldap else by_directory | (Person.source == Source.DIRECTORY)


def members_of(session: Session, names: Iterable[str]) -> ColumnElement[bool]:
    """Select the directory's people in these groups, each given by its name or its DN."""
    names = list(names)
    stored = select(Membership.name, Membership.dn).where(~col(Membership.is_local)).distinct()
    groups = session.exec(stored).all() if names else ()
    named = [(name, dn) for name, dn in groups if any(map(Group(name, None, dn).is_called, names))]
    is_named = tuple_(col(Membership.name), col(Membership.dn)).in_(named) if named else false()
    members = select(Membership.person_id).where(is_named)
    return col(Person.id).in_(members) & (col(Person.source) != Source.LOCAL)


def _search(lab: Lab, session: Session) -> list[Any]:
    """People are searched by name, role, state and group, as `_view` shows them."""
    role: Any = col(Person.role)
    if ldap := lab.settings.ldap:
        role = case(
            (col(Person.source) == Source.LOCAL, role),
            (members_of(session, ldap.admin_groups), Role.ADMIN.value),
            (members_of(session, chain(*ldap.managers.values())), Role.MANAGER.value),
            else_=Role.MEMBER.value,
        )
    is_blocked = col(Person.blocked).is_not(None)
    state = case((is_blocked, "blocked"), (is_barred(lab), "barred"), else_="active")

    def in_a_group(word: str) -> ColumnElement[bool]:
        members = select(Membership.person_id).where(contains(Membership.name, word))
        return col(Person.id).in_(members)

    return [
        Person.name,
        paging.one_of(role, Role),
        paging.one_of(state, get_args(State)),
        in_a_group,
    ]


def view_of(lab: Lab, session: Session, person: Person) -> PersonView:
    return _view(lab, person, person_records.groups_of(session, person))


def _view(lab: Lab, person: Person, groups: Sequence[Group]) -> PersonView:
    role, manages = account_status.role_of(lab, person, groups)
    barred = account_status.disabled_reason(lab, person)
    clash = account_status.describe_clash(person) if person.clash else ""
    return PersonView(
        **person.model_dump(include={"name", "uid", "gid", "source", "home", "shell", "mail"}),
        campus_id=person.campus_id,
        groups=account_status.group_names(person, groups),
        role=role,
        time_zone=person_records.zone_of(lab, person).key,
        has_own_time_zone=bool(person.time_zone),
        manages=manages,
        state="blocked" if person.blocked is not None else "barred" if barred else "active",
        detail=person.blocked or (f"The account {barred}." if barred else clash),
    )


class Preferences(Request):
    time_zone: ZoneName | None = None
    """Null means the lab's time zone."""


def set_preferences(lab: Lab, actor: Actor, request: Preferences) -> PersonView:
    with write_transaction(lab, actor) as session:
        person = session.get_one(Person, actor.id)
        person.time_zone = request.time_zone
        topics.announce(session, *topics.machines_of_person(session, person.id))
        audit.record(lab, session, actor, "person.time-zone", actor.name, request.time_zone or "")
        return view_of(lab, session, person)


class GroupView(BaseModel):
    name: str
    """The name in lower case, as quotas and reservations use it."""
    members: list[str]
    managers: list[str]


def list_groups(lab: Lab, actor: Actor, request: PageRequest = WHOLE) -> Page[GroupView]:
    actor.must_be_admin("list groups")
    name, members = col(Membership.folded_name), defaultdict(set)
    with lab.database.read() as session:
        page = paging.fetch(
            session, select(name).group_by(name), request, [name], [name, _has_member]
        )
        for group, member in session.exec(
            select(name, Person.name).join(Person).where(name.in_(page.items))
        ):
            members[group].add(member)
        managers = _managers(lab, session)
    return page.with_items(
        GroupView(name=group, members=sorted(members[group]), managers=sorted(managers[group]))
        for group in page
    )


def _has_member(word: str) -> ColumnElement[bool]:
    groups = select(Membership.folded_name).join(Person).where(contains(Person.name, word))
    return col(Membership.folded_name).in_(groups.correlate(None))


def _managers(lab: Lab, session: Session) -> defaultdict[str, set[str]]:
    """Return the names of each group's managers. A local group's are its teachers."""
    managers = defaultdict(set)
    teachers = select(Membership.name, Person.name).join(Person).where(Membership.is_teacher)
    for group, teacher in session.exec(teachers):
        managers[group].add(teacher)
    managing_groups = lab.settings.ldap.managers.values() if lab.settings.ldap else ()
    is_manager = members_of(session, chain(*managing_groups))
    people = session.exec(select(Person).where(is_manager)).all()
    groups = person_records.groups_of_each(session, people)
    for person in people:
        for group in account_status.role_of(lab, person, groups[person.id])[1]:
            managers[group].add(person.name)
    return managers
