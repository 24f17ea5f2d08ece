"""A campus ID is the value of the `[oidc]` claim. It names the account that a sign-in leads to."""

from typing import Annotated

from pydantic import AfterValidator, Field
from sqlmodel import Session, col, delete, select

from backend.protocol.quantities import quoted
from backend.services.accounts import person_records
from backend.services.accounts.people import PersonView, view_of
from backend.services.accounts.transactions import write_transaction
from backend.services.core import Actor, Lab, Request, access_revision, audit, topics
from backend.services.core.errors import Conflict
from backend.store.tables import Credential, CredentialKind, Person, Source

LONGEST = 320


def _one_word(text: str) -> str:
    if len(text.split()) != 1 or not text.strip().isprintable():
        raise ValueError(f"must be one word, such as ada@example.org, not {quoted(text)}")
    return text.strip()


CampusId = Annotated[str, Field(max_length=LONGEST), AfterValidator(_one_word)]


class NewCampusId(Request):
    campus_id: CampusId | None = None
    """Leave it out to clear the campus ID.

    In both cases, the link to the campus account that signed in before is removed.
    """


def are_equal(lab: Lab, first: str, second: str) -> bool:
    if lab.settings.oidc and lab.settings.oidc.claim == "sub":
        return first == second
    # Only ASCII letters lose their case. Unicode's rules make the Kelvin sign a k, for example.
    return first.encode().lower() == second.encode().lower()


def local_accounts_with(lab: Lab, session: Session, campus_id: str) -> list[Person]:
    query = select(Person).where(Person.source == Source.LOCAL, col(Person.campus_id).is_not(None))
    return [
        person
        for person in session.exec(query)
        if are_equal(lab, person.campus_id or "", campus_id)
    ]


def assign(lab: Lab, session: Session, actor: Actor, person: Person, campus_id: str | None) -> None:
    for other in local_accounts_with(lab, session, campus_id) if campus_id else ():
        if other.id != person.id:
            detail = f'{campus_id} is the campus ID of "{other.name}".'
            raise Conflict(detail, "campus_id_taken", field="campus_id")
    person.campus_id, person.campus_subject = campus_id, None
    access_revision.note_change(session)
    audit.record(lab, session, actor, "person.campus-id", person.name, campus_id or "Cleared.")


def change(lab: Lab, actor: Actor, name: str, request: NewCampusId) -> PersonView:
    """This also signs the person out of every browser, as a new password does."""
    actor.must_be_admin("change campus IDs")
    with write_transaction(lab, actor) as session:
        person = person_records.known(lab, session, name)
        if request.campus_id and person.source is not Source.LOCAL:
            raise Conflict(
                f'The campus ID of "{person.name}" comes from the directory. Change it there.',
                "from_directory",
            )
        assign(lab, session, actor, person, request.campus_id)
        owned = delete(Credential).where(col(Credential.person_id) == person.id)
        session.exec(owned.where(col(Credential.kind) != CredentialKind.TOKEN))
        topics.announce(session, topics.access(person.id))
        return view_of(lab, session, person)
