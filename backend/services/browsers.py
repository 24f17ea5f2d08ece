"""Signing a browser in and out."""

from backend.services import credentials, people
from backend.services.actors import Actor
from backend.services.errors import NotSignedIn
from backend.services.lab import Lab
from backend.store.tables import CredentialKind

LONGEST_SIGN_IN = credentials.LIFETIMES[CredentialKind.COOKIE]


def sign_in(lab: Lab, name: str, password: str) -> str:
    """Return the value for the browser's cookie."""
    actor = credentials.check_password(lab, name, password)
    with lab.database.write() as session:
        return credentials.issue(lab, session, actor.id, CredentialKind.COOKIE)[1]


def make_link(lab: Lab, actor: Actor, name: str) -> str:
    """A link that signs one browser in as the person with this name."""
    actor.must_be_admin("make sign-in links")
    with lab.database.write() as session:
        person = people.must_exist(session, name)
        _, secret = credentials.issue(lab, session, person.id, CredentialKind.LINK)
    return f"{lab.settings.portal.url}/sign-in/link?code={secret}"


def sign_in_by_link(lab: Lab, code: str) -> str:
    with lab.database.write() as session:
        actor = credentials.holder(lab, session, CredentialKind.LINK, code)
        if actor is None:
            raise NotSignedIn(
                "This link was used or has expired. Sign in with your password, or ask an admin "
                "for a new link."
            )
        credentials.withdraw(session, code)
        return credentials.issue(lab, session, actor.id, CredentialKind.COOKIE)[1]


def holder(lab: Lab, cookie: str) -> Actor:
    with lab.database.read() as session:
        actor = credentials.holder(lab, session, CredentialKind.COOKIE, cookie)
    if actor is None:
        raise NotSignedIn("Sign in first.")
    return actor


def sign_out(lab: Lab, cookie: str) -> None:
    with lab.database.write() as session:
        credentials.withdraw(session, cookie)
