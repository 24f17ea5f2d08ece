"""Decides whether an account is active, and which role it has."""

from collections.abc import Iterable, Sequence
from itertools import chain

from sqlmodel import Session, select

from backend.identity.directory.entries import Entry, Group
from backend.protocol.names import folded
from backend.services.accounts import person_records
from backend.services.core import Actor, Lab, NotSignedIn, Origin
from backend.settings.directory import LdapSettings
from backend.store.tables import Person, Role, Source


def actor_of(lab: Lab, session: Session, person_id: str, origin: Origin) -> Actor:
    person = session.get_one(Person, person_id)
    must_be_active(lab, person)
    groups = person_records.groups_of(session, person)
    role, manages = role_of(lab, person, groups)
    names, zone = group_names(person, groups), person_records.zone_of(lab, person)
    local = (group for group in groups if isinstance(group, person_records.LocalGroup))
    teaches = tuple(group.name for group in local if group.is_teacher)
    return Actor(
        person.id, person.name, person.uid, names, role, origin, manages, zone=zone, teaches=teaches
    )


def group_names(person: Person, groups: Sequence[Group]) -> tuple[str, ...]:
    own = [person.name] if person.source is Source.LOCAL else []
    return tuple(dict.fromkeys([*own, *(group.name for group in groups)]))


def role_of(lab: Lab, person: Person, groups: Sequence[Group]) -> tuple[Role, tuple[str, ...]]:
    """Return the person's role, and the groups that they manage."""
    if person.source is Source.LOCAL or not lab.settings.ldap:
        return person.role, ()
    return role_from(lab.settings.ldap, groups)


def admins(lab: Lab, session: Session) -> list[Person]:
    people = [person for person in session.exec(select(Person)) if is_active(lab, person)]
    groups = person_records.groups_of_each(session, people)
    return [person for person in people if role_of(lab, person, groups[person.id])[0] is Role.ADMIN]


def role_from(settings: LdapSettings, groups: Sequence[Group]) -> tuple[Role, tuple[str, ...]]:
    manages = tuple(folded(name) for name, by in settings.managers.items() if _is_in(groups, by))
    if _is_in(groups, settings.admin_groups):
        return Role.ADMIN, manages
    return (Role.MANAGER if manages else Role.MEMBER), manages


def refusal_reason(settings: LdapSettings, entry: Entry) -> str:
    """Return why this entry may not sign in, as the end of a sentence, or "" if it may."""
    if entry.obstacle or not entry.identity:
        return entry.obstacle
    groups = entry.identity.groups
    if _is_in(groups, settings.refused_groups):
        return "is in a group that may not use this lab"
    allowed = chain(settings.member_groups, settings.admin_groups, *settings.managers.values())
    is_open = not settings.member_groups and not settings.member_names
    if is_open or _is_in(groups, allowed) or entry.name in map(folded, settings.member_names):
        return ""
    return "is in no group that may use this lab"


def disabled_reason(lab: Lab, person: Person) -> str | None:
    if person.source is Source.DIRECTORY and not lab.settings.ldap:
        return "is in a directory that this lab does not use"
    return person.barred


def is_active(lab: Lab, person: Person) -> bool:
    return person.blocked is None and not disabled_reason(lab, person)


def must_be_active(lab: Lab, person: Person) -> None:
    if person.blocked is not None:
        raise NotSignedIn(f'An admin has blocked the account "{person.name}".', "blocked")
    if reason := disabled_reason(lab, person):
        raise refusal(person.name, reason)


def describe_clash(person: Person) -> str:
    return (
        f'The local account "{person.name}" has the UID {person.uid}, which in the directory is '
        f"the number of {person.clash}. It gets no datasets, because it could read that person's "
        f'files there. An admin can change that number in the directory, or block "{person.name}" '
        "and hand its environments over to another account."
    )


def refusal(name: str, reason: str) -> NotSignedIn:
    return NotSignedIn(f'The account "{name}" {reason}. Ask an admin.', "not_allowed")


def _is_in(groups: Sequence[Group], names: Iterable[str]) -> bool:
    return any(group.is_called(name) for name in names for group in groups)
