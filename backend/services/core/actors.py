"""The people, environments and agents on whose behalf a use case runs."""

import ipaddress
from dataclasses import dataclass
from datetime import datetime
from typing import Literal
from zoneinfo import ZoneInfo

from backend.protocol.names import folded
from backend.protocol.spec import Spec
from backend.services.core.errors import Forbidden
from backend.store.tables import Role

Way = Literal["page", "api", "ssh", "host", "sync", "clock"]

_UTC = ZoneInfo("UTC")


@dataclass(frozen=True)
class FormRequest:
    """One HTTP request that sends a form."""

    digest: str
    """The same for all requests that come from one press of a button."""
    request_id: str


@dataclass(frozen=True)
class Origin:
    way: Way
    address: str = ""
    form: FormRequest | None = None

    @classmethod
    def of(cls, way: Way, address: str | None) -> "Origin":
        """Normalise the address. A proxy may forward something that is not an address at all."""
        try:
            parsed = ipaddress.ip_address((address or "").partition("%")[0])
        except ValueError:
            return cls(way, "unknown")
        return cls(way, str(getattr(parsed, "ipv4_mapped", None) or parsed))


@dataclass(frozen=True)
class EnvironmentScope:
    """The environment whose credential a request came with."""

    name: str
    spec: Spec
    first_start_id: str
    """Its own start, or the start whose credential asked for it, through any number of runs."""
    first_environment_id: str
    is_shared: bool

    def refusal(self, what: str) -> Forbidden:
        return Forbidden(
            f'You are using the credential of the environment "{self.name}", which {what}. Do it '
            "in the portal or from your own computer, or sign in here: labyard login $LABYARD_URL",
            "environment_credential",
        )


@dataclass(frozen=True)
class Actor:
    """The person behind a request. It is built for each request, from their current groups."""

    id: str
    name: str
    uid: int
    groups: tuple[str, ...]
    role: Role
    origin: Origin
    manages: tuple[str, ...] = ()
    read_only: bool = False
    token_expires_at: datetime | None = None
    zone: ZoneInfo = _UTC
    environment: EnvironmentScope | None = None
    only_cluster_id: str | None = None
    """Set for the SSH key of a cluster that an environment made. It enters only that cluster."""
    teaches: tuple[str, ...] = ()
    """The local groups that they manage. That gives no right over the members' work."""

    @property
    def parent_start_id(self) -> str | None:
        """The start with which the credentials of any work that this actor requests will end."""
        return self.environment.first_start_id if self.environment else None

    @property
    def is_admin(self) -> bool:
        return self.role is Role.ADMIN

    def is_in(self, group: str | None) -> bool:
        """`group` is in lower case."""
        return any(folded(name) == group for name in self.groups)

    def must_be_admin(self, doing: str) -> None:
        if not self.is_admin:
            raise Forbidden(f"Only an admin may {doing}.")

    def must_not_be_read_only(self) -> None:
        if self.read_only:
            raise Forbidden("This token is read-only.", "read_only")


# No person can have these names.
OPERATOR = Actor("", "the operator", 0, (), Role.ADMIN, Origin("host"))
"""Whoever runs `labyard-server` on the portal's host. They could read the database anyway."""
DIRECTORY = Actor("", "the directory", 0, (), Role.MEMBER, Origin("sync"))
THE_PORTAL = Actor("", "the portal", 0, (), Role.MEMBER, Origin("clock"))
"""The actor for what the portal does by itself, as in the control loop."""


@dataclass(frozen=True)
class Agent:
    """A machine's agent, which may report only on that machine."""

    machine_id: str
    credential_digest: str
