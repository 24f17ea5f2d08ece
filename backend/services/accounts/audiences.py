"""The people, groups or whole lab with whom a snapshot or a port is shared."""

from collections.abc import Iterable, Mapping
from typing import Annotated

from pydantic import Field
from sqlmodel import Session, col, select

from backend.protocol.names import folded
from backend.protocol.quantities import quoted
from backend.services.accounts import account_status, directory, group_names, person_records
from backend.services.core import Actor, Invalid, Lab, NotFound, Request
from backend.store.tables import Audience, Person

EVERYONE = "*"

_MOST = 500


class NewAudience(Request):
    people: list[Annotated[str, Field(max_length=256)]] = Field(max_length=_MOST)
    """User names, group names with an @ in front, or * for the whole lab."""


def words_in(typed: Iterable[str]) -> list[str]:
    """Split at commas only, since a group's name may have spaces."""
    return [word.strip() for text in typed for word in text.split(",") if word.strip()]


def named(lab: Lab, actor: Actor, words: list[str]) -> Audience:
    """This may ask the directory, so call it outside any transaction."""
    if not 0 < len(words) <= _MOST:
        detail = f"people must name 1 to {_MOST} people or @groups, or * for the lab."
        raise Invalid(detail, field="people")
    groups = [folded(word[1:]) for word in words if word.startswith("@")]
    if not all(group and group.isprintable() for group in groups):
        raise Invalid("people needs a group's name after each @.", field="people")
    for group in groups:
        group_names.must_exist(lab, actor, group, "people")
    names = [word for word in words if word != EVERYONE and not word.startswith("@")]
    try:
        people = tuple(directory.find(lab, actor, name) for name in names)
    except NotFound as error:
        raise Invalid(f"{error.detail} A group begins with @.", field="people") from None
    if actor.id in people:
        raise Invalid("You cannot share with yourself.", field="people")
    return Audience(people=people, groups=tuple(groups), is_whole_lab=EVERYONE in words)


def includes(audience: Audience | None, actor: Actor) -> bool:
    if not audience:
        return False
    in_group = any(map(actor.is_in, audience.groups))
    return audience.is_whole_lab or actor.id in audience.people or in_group


def joined(before: Audience, added: Audience) -> Audience:
    return Audience(
        people=tuple(dict.fromkeys((*before.people, *added.people))),
        groups=tuple(dict.fromkeys((*before.groups, *added.groups))),
        is_whole_lab=before.is_whole_lab or added.is_whole_lab,
    )


def newcomers(lab: Lab, session: Session, before: Audience, added: Audience) -> list[Person]:
    people = [session.get_one(Person, key) for key in added.people if key not in before.people]
    for person in people:
        if not account_status.is_active(lab, person):
            raise Invalid(f'User "{person.name}" may not use this lab.', field="people")
    return people


def without(
    lab: Lab, session: Session, audience: Audience | None, words: list[str], what: str
) -> Audience | None:
    """Without words, nobody is left. `what` names the shared thing in an error."""
    rest = audience = audience or Audience()
    for word in dict.fromkeys(words):
        before, rest = rest, _without_one(lab, session, rest, word)
        if rest == before:
            names = ", ".join(as_words(audience, names_in(session, [audience]))) or "nobody"
            raise NotFound(f"{what} is not shared with {quoted(word)}. It is shared with: {names}.")
    return rest if words and rest != Audience() else None


def names_in(session: Session, audiences: Iterable[Audience | None]) -> dict[str, str]:
    ids = {key for audience in audiences if audience for key in audience.people}
    query = select(Person.id, Person.name).where(col(Person.id).in_(ids))
    return dict(session.exec(query).all()) if ids else {}


def as_words(audience: Audience, names: Mapping[str, str]) -> list[str]:
    whole_lab = [EVERYONE] if audience.is_whole_lab else []
    groups = (f"@{group}" for group in audience.groups)
    return [*whole_lab, *groups, *(names[key] for key in audience.people)]


def _without_one(lab: Lab, session: Session, audience: Audience, word: str) -> Audience:
    if word == EVERYONE:
        return audience.model_copy(update={"is_whole_lab": False})
    if word.startswith("@"):
        groups = tuple(group for group in audience.groups if group != folded(word[1:]))
        return audience.model_copy(update={"groups": groups})
    person = person_records.named(session, person_records.name_from(lab, word))
    people = tuple(key for key in audience.people if not person or key != person.id)
    return audience.model_copy(update={"people": people})
