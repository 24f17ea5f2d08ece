"""`[ldap]` and `[kerberos]`."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from backend.protocol.quantities import quoted
from backend.settings.values import Duration, Section, Several, Text, at_least, is_loopback

Kind = Literal["rfc2307", "rfc2307bis", "freeipa", "ad"]


def _servers(texts: tuple[str, ...]) -> tuple[str, ...]:
    urls = tuple(_server(url) for text in texts for url in text.replace(",", " ").split())
    if not urls:
        raise ValueError("must name a server, such as ldaps://ldap.example.org")
    return urls


def _server(url: str) -> str:
    if "@" in url:
        raise ValueError("must hold no name or password. Those are bind_dn and bind_password")
    try:
        parts = urlsplit(url)
        is_complete = parts.scheme == "ldapi" or (parts.hostname and parts.port != 0)
    except ValueError:
        is_complete = False
    if not is_complete or parts.scheme not in ("ldap", "ldaps", "ldapi") or parts.path.strip("/"):
        raise ValueError(f"must be like ldaps://ldap.example.org, with no path, not {quoted(url)}")
    return f"{parts.scheme}://{parts.netloc}"


def is_on_this_host(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "ldapi" or is_loopback(parts.hostname)


def _dn(text: str) -> str:
    if not re.match(r"[\w.-]+\s*=", text):
        raise ValueError(f"must be a DN such as dc=example,dc=org, not {quoted(text)}")
    return text


def _filter(text: str) -> str:
    text = text if text.startswith("(") else f"({text})"
    depths = [text[:end].count("(") - text[:end].count(")") for end in range(1, len(text) + 1)]
    if "=" not in text or depths[-1] or min(depths[:-1]) < 1:
        raise ValueError(f"must be one filter such as (employeeType=staff), not {quoted(text)}")
    return text


def _attribute(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]*", text):
        raise ValueError(f"must be an attribute's name, not {quoted(text)}")
    return text


def _nss_name(text: str) -> str:
    if text.count("{name}") != 1:
        raise ValueError('must hold {name} once, as in "{name}@ad.example.org"')
    return text


def _by_name(managers: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    if any("=" in group for group in managers):
        raise ValueError("must have each managed group's name as its key, and not its DN")
    return managers


Dn = Annotated[Text, AfterValidator(_dn)]
Attribute = Annotated[Text, AfterValidator(_attribute)]


class Attributes(Section):
    """Attribute names that differ from the usual ones of this kind of directory."""

    name: Attribute | None = None
    uid: Attribute | None = None
    gid: Attribute | None = None
    home: Attribute | None = None
    shell: Attribute | None = None
    mail: Attribute | None = None
    ssh_key: Attribute | None = None


class LdapSettings(Section):
    url: Annotated[Several, AfterValidator(_servers)]
    base_dn: Dn
    bind_dn: str = ""
    bind_password: SecretStr = SecretStr("")
    start_tls: bool | None = None
    ca_file: Path | None = None
    timeout: Annotated[Duration, at_least(1)] = timedelta(seconds=5)
    sync_every: Annotated[Duration, at_least(1)] = timedelta(seconds=15)
    """How often people and groups are compared with the directory.

    With the default, a person's environments stop within a minute after they lose access.
    """

    kind: Kind | None = None
    people_dn: Dn | None = None
    groups_dn: Dn | None = None
    people_filter: Annotated[Text, AfterValidator(_filter)] | None = None
    attributes: Attributes = Attributes()
    identities: Literal["directory", "nss"] = "directory"
    nss_name: Annotated[Text, AfterValidator(_nss_name)] = "{name}"
    least_uid: int = Field(default=500, ge=1)

    admin_groups: Several = ()
    managers: Annotated[dict[Text, Several], AfterValidator(_by_name)] = Field(default_factory=dict)
    """For each group's name, the groups whose members manage that group."""
    member_groups: Several = ()
    member_names: Several = ()
    refused_groups: Several = ()

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        # A server treats a name without a password as anonymous, and then shows less.
        if bool(self.bind_dn.strip()) != bool(self.bind_password.get_secret_value()):
            raise ValueError("needs both bind_dn and bind_password, or neither")
        for url in self.url:
            if url.startswith("ldap:") and self.start_tls is False and not is_on_this_host(url):
                raise ValueError(
                    f"would send passwords to {url} in the clear. Use ldaps://, or remove "
                    "start_tls = false, which is allowed to loopback only"
                )
        return self

    def starts_tls(self, url: str) -> bool:
        return url.startswith("ldap:") and (self.start_tls or not is_on_this_host(url))

    @property
    def domain(self) -> str:
        """The DNS domain of `base_dn`: example.org for dc=example,dc=org."""
        return ".".join(re.findall(r"(?:^|,)\s*dc\s*=\s*([\w-]+)", self.base_dn.lower()))


class KerberosSettings(Section):
    realm: Text
    keytab: Path
    host: Text | None = None
    passwords: bool = True
    hold_tickets: bool = False
