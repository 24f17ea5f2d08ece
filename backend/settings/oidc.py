"""`[oidc]`."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, SecretStr

from backend.protocol.quantities import quoted
from backend.settings.directory import Attribute
from backend.settings.values import Duration, Section, Several, Text, at_least, is_loopback

# OpenID Connect Core, sections 5.1 and 5.7: people may choose these, and they need not be unique.
_PROFILE_CLAIMS = {
    *("preferred_username", "name", "given_name", "family_name", "middle_name", "nickname"),
    *("profile", "picture", "website", "gender", "birthdate", "zoneinfo", "locale"),
    *("phone_number", "address"),
}


def is_protected(url: object) -> bool:
    """Whether this is an address whose traffic nobody on the network can read or change."""
    try:
        parts = urlsplit(str(url))
    except ValueError:
        return False
    is_local = parts.scheme == "http" and is_loopback(parts.hostname)
    # Libraries disagree on the host of an address with one of these characters.
    is_plain = bool(parts.hostname) and not {"@", "\\"} & set(parts.netloc)
    return is_plain and (parts.scheme == "https" or is_local)


def _issuer(url: str) -> str:
    if "@" in url:
        raise ValueError("must hold no name or password. Those are client_id and client_secret")
    if not is_protected(url) or "?" in url or "#" in url:
        raise ValueError(f"must be like https://login.example.org, not {quoted(url)}")
    return url.removesuffix("/.well-known/openid-configuration")


def _secret(secret: SecretStr) -> SecretStr:
    if not (text := secret.get_secret_value().strip()):
        raise ValueError("must not be empty")
    return SecretStr(text)


def _claim(name: str) -> str:
    if name.lower() in _PROFILE_CLAIMS:
        raise ValueError(
            f"cannot be {name}, since providers may let people choose its value. Use email, or a "
            "claim that only the provider's admins set, such as uid or upn"
        )
    return name


class OidcSettings(Section):
    issuer: Annotated[Text, AfterValidator(_issuer)]
    client_id: Text
    client_secret: Annotated[SecretStr, AfterValidator(_secret)]
    label: Text = "your campus account"
    """The text that follows "Sign in with" on the sign-in button."""
    claim: Annotated[Text, AfterValidator(_claim)] = "email"
    """The claim (a field in the provider's ID token) that contains a person's campus ID."""
    attribute: Attribute | None = None
    """The directory attribute that contains the campus ID.

    The default is the mail address if `claim` is "email", and otherwise the user name.
    """
    scopes: Several = ("email",)
    ca_file: Path | None = None
    timeout: Annotated[Duration, at_least(1)] = timedelta(seconds=10)
