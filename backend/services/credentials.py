"""Secrets that stand for a person: API tokens, browsers' cookies, and sign-in links."""

from datetime import timedelta

from sqlmodel import Session, col, delete, select

from backend.identity import bearer, passwords
from backend.services import people
from backend.services.actors import Actor
from backend.services.errors import NotSignedIn
from backend.services.lab import Lab
from backend.store.tables import Credential, CredentialKind, Person

LIFETIMES = {
    CredentialKind.TOKEN: timedelta(days=365),
    CredentialKind.COOKIE: timedelta(days=14),
    CredentialKind.LINK: timedelta(days=1),
}


def check_password(lab: Lab, name: str, password: str) -> Actor:
    with lab.database.read() as session:
        person = people.named(session, name)
    if not passwords.matches(password, person.password_hash if person else None) or not person:
        raise NotSignedIn("The name or the password is wrong.", "wrong_password")
    return Actor.of(person)


def issue(
    lab: Lab, session: Session, person_id: str, kind: CredentialKind, name: str = ""
) -> tuple[Credential, str]:
    """Return the new row and its secret, which is kept nowhere."""
    now, secret = lab.now(), bearer.new_secret(kind)
    session.exec(delete(Credential).where(col(Credential.expires_at) <= now))
    credential = Credential(
        person_id=person_id,
        kind=kind,
        name=name,
        digest=bearer.digest(secret),
        created_at=now,
        expires_at=now + LIFETIMES[kind],
    )
    session.add(credential)
    return credential, secret


def holder(lab: Lab, session: Session, kind: CredentialKind, secret: str) -> Actor | None:
    person = session.exec(
        select(Person)
        .join(Credential)
        .where(Credential.digest == bearer.digest(secret))
        .where(Credential.kind == kind, Credential.expires_at > lab.now())
    ).first()
    return Actor.of(person) if person else None


def withdraw(session: Session, secret: str) -> None:
    session.exec(delete(Credential).where(col(Credential.digest) == bearer.digest(secret)))
