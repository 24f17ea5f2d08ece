"""Sign-in by OpenID Connect. The provider says who someone is, and creates no account.

The account is the directory entry, or the local account, that has the person's campus ID. Between
`begin` and `verify`, only the browser holds the attempt, so any portal can finish it.
"""

import hmac
import json
import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from cryptography.fernet import InvalidToken
from pydantic import BaseModel, Field, ValidationError

from backend.identity.directory.entries import Entry
from backend.identity.errors import BadProof, NoAnswer
from backend.protocol.quantities import quoted
from backend.services.accounts import authentication, campus_ids
from backend.services.accounts.directory import adopt, asking_the_directory
from backend.services.core import Actor, Lab, NotFound, NotSignedIn, Origin, restore_hold
from backend.services.core.errors import Unavailable
from backend.settings.oidc import OidcSettings
from backend.store.tables import Person

if TYPE_CHECKING:
    from backend.identity.directory.reader import Reader
    from backend.identity.oidc import Proof, Provider

log = logging.getLogger(__name__)

CALLBACK_PATH = "/sign-in/oidc/callback"
ATTEMPT_LIFETIME = timedelta(minutes=15)

_BY_CAMPUS = "campus account"
_ASK_AN_ADMIN = "An admin can find the cause in the portal's log, or with: labyard-server doctor"


class Attempt(BaseModel):
    """One browser's visit to the provider."""

    state: str = Field(repr=False)
    nonce: str = Field(repr=False)
    verifier: str = Field(repr=False)
    then: str
    """The page to show afterwards."""


@dataclass(frozen=True)
class Answer:
    """What the provider sends back through the browser."""

    state: str
    code: str
    error: str


def redirect_uri(lab: Lab) -> str:
    return lab.settings.portal.url + CALLBACK_PATH


def provider_of(lab: Lab) -> "Provider":
    settings = _settings(lab)
    from backend.identity.oidc import Provider  # Authlib is slow to import.

    return Provider(settings, redirect_uri(lab))


def begin(lab: Lab, then: str) -> tuple[str, str]:
    """Return the provider's page for the browser to open, and the attempt for it to keep."""
    state, nonce, verifier = (secrets.token_urlsafe(32) for _ in range(3))
    with _asking_the_provider():
        url = provider_of(lab).sign_in_url(state, nonce, verifier)
    attempt = Attempt(state=state, nonce=nonce, verifier=verifier, then=then).model_dump_json()
    sealed = lab.keys.seal.encrypt_at_time(attempt.encode(), int(lab.now().timestamp()))
    return url, sealed.hex()


def attempt_for(lab: Lab, sealed: str, answer: Answer) -> Attempt:
    """Refuse an answer to another browser's attempt, which would sign this one in as a stranger."""
    _settings(lab)
    seconds, now = int(ATTEMPT_LIFETIME.total_seconds()), int(lab.now().timestamp())
    try:
        attempt = Attempt.model_validate_json(
            lab.keys.seal.decrypt_at_time(bytes.fromhex(sealed), seconds, now)
        )
        if hmac.compare_digest(attempt.state.encode(), answer.state.encode(errors="replace")):
            return attempt
    except (InvalidToken, ValidationError, ValueError):
        pass
    raise NotSignedIn(
        "This sign-in has expired, or it began in another browser or tab. Sign in again.",
        "sign_in_expired",
    )


def verify(lab: Lab, attempt: Attempt, answer: Answer) -> "Proof":
    if answer.error == "access_denied":
        raise NotSignedIn("The campus sign-in was cancelled or denied.", "provider_refused")
    with _asking_the_provider():
        if answer.error or not answer.code:
            raise BadProof(f"The provider sent no code, and the error {quoted(answer.error)}.")
        return provider_of(lab).redeem(answer.code, attempt.nonce, attempt.verifier)


def sign_in(lab: Lab, proof: "Proof", origin: Origin) -> Actor:
    with lab.database.read() as session:
        restore_hold.must_allow_sign_in(session)
    who = authentication.UNKNOWN
    try:
        campus_id = _campus_id_in(_settings(lab), proof)
        with lab.database.read() as session:
            local = [p.id for p in campus_ids.local_accounts_with(lab, session, campus_id)]
        # The directory is not asked about a local account, so this works while it is down.
        entries = [] if local else _entries_with(lab, campus_id)
        _must_be_one(campus_id, len(local) + len(entries))
        who = entries[0].name if entries else who
        person_id = local[0] if local else adopt(lab, entries[0])
        with lab.database.write() as session:
            person = session.get_one(Person, person_id)
            who = person.name
            if local:  # An admin may have changed it meanwhile.
                _must_be_one(
                    campus_id, campus_ids.are_equal(lab, person.campus_id or "", campus_id)
                )
            _bind(_settings(lab), person, proof)
            return authentication.accept(
                lab, session, person_id, origin, f"the {_BY_CAMPUS} {campus_id}"
            )
    except NotSignedIn as refusal:
        described = f"the {_BY_CAMPUS} with the subject {quoted(proof.subject)}"
        authentication.record_refusal(lab, who, origin, described, refusal)
        raise


def _settings(lab: Lab) -> OidcSettings:
    if not lab.settings.oidc:
        raise NotFound("This lab has no campus sign-in.")
    return lab.settings.oidc


@contextmanager
def _asking_the_provider() -> Iterator[None]:
    """Turn a provider's failure into a message for the user. The cause goes only to the log."""
    try:
        yield
    except NoAnswer as error:
        log.warning("%s", error)
        raise Unavailable(
            "The campus sign-in service is not available. Try again in a few minutes. "
            f"Environments keep running, and SSH keys still work. {_ASK_AN_ADMIN}",
            "provider_down",
        ) from None
    except BadProof as error:
        log.warning("%s", error)
        raise NotSignedIn(
            f"The campus sign-in service did not confirm who you are. Try again. {_ASK_AN_ADMIN}",
            "provider_refused",
        ) from None


def _campus_id_in(settings: OidcSettings, proof: "Proof") -> str:
    value = proof.claims.get(settings.claim)
    if not (
        isinstance(value, str) and value.isprintable() and 0 < len(value) <= campus_ids.LONGEST
    ):
        raise NotSignedIn(
            f"The campus sign-in service sent no usable {settings.claim} for you. Ask an admin to "
            "check claim and scopes under [oidc].",
            "not_allowed",
        )
    # Some providers send this claim as a text.
    is_verified = proof.claims.get("email_verified") in (True, "true")
    if settings.claim == "email" and not is_verified:
        raise NotSignedIn(
            f"The campus sign-in service does not say that your address {value} is verified. "
            "Verify it there, or ask an admin.",
            "not_allowed",
        )
    return value


def _entries_with(lab: Lab, campus_id: str) -> list[Entry]:
    settings = _settings(lab)
    is_same = partial(campus_ids.are_equal, lab, campus_id)

    def search(reading: "Reader") -> list[Entry]:
        usual = reading.layout.mail if settings.claim == "email" else reading.layout.name
        found = reading.having(settings.attribute or usual, campus_id)
        return [entry for entry, values in found if any(map(is_same, values))]

    if not lab.directory:
        return []
    with asking_the_directory():
        return lab.directory.ask(search)


def _must_be_one(campus_id: str, accounts: int) -> None:
    if accounts != 1:
        found = "Several accounts in this lab have" if accounts else "No account in this lab has"
        raise NotSignedIn(f"{found} the campus ID {campus_id}. Ask an admin.", "not_allowed")


def _bind(settings: OidcSettings, person: Person, proof: "Proof") -> None:
    """A campus may give an address or a name to someone new, but never a subject."""
    # Subjects can be compared only for one issuer and one client.
    client = [settings.issuer, settings.client_id]
    if person.campus_subject:
        *first_client, first_subject = json.loads(person.campus_subject)
        if first_client == client and first_subject != proof.subject:
            raise NotSignedIn(
                f'The account "{person.name}" has signed in with another campus account before. '
                f"If both are yours, ask an admin to run: {_how_to_unbind(person)}",
                "not_allowed",
            )
    person.campus_subject = json.dumps([*client, proof.subject])


def _how_to_unbind(person: Person) -> str:
    if person.campus_id:
        return f"labyard admin set-campus-id {person.name} {person.campus_id}"
    return f"labyard admin clear-campus-id {person.name}"
