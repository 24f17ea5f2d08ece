"""The sections about the server itself: its database, limits, log and metrics."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from backend.protocol.names import any_case
from backend.settings.values import Duration, Section, Text, at_least

_Limit = Annotated[int, Field(ge=1, le=10**9)]


def _of_postgresql(url: str) -> str:
    scheme, _, rest = url.partition("://")
    if scheme.lower() not in ("postgresql", "postgres"):
        raise ValueError("must be like postgresql://labyard@db.example.org/labyard")
    return f"postgresql://{rest}"


class DatabaseSettings(Section):
    """Use PostgreSQL in place of SQLite in the data folder. See docs/postgresql.md."""

    url: Annotated[Text, AfterValidator(_of_postgresql)] = Field(repr=False)
    """Such as `postgresql://labyard@db.example.org/labyard`."""
    password: str | None = Field(default=None, repr=False)
    """The database user's password."""


class LimitSettings(Section):
    """Limits for one person or address, which each portal and gateway counts separately."""

    requests_per_minute: _Limit = 6000
    """One person's requests to the API and the pages. They can all come at once."""
    open_requests: _Limit = 200
    """One person's open requests, including waits, streams and open pages."""
    connections: _Limit = 500
    """One person's SSH connections, and separately their browser terminals and requests to apps."""
    signing_in: _Limit = 100
    """SSH connections from one address that have not signed in yet."""
    request_timeout: Annotated[Duration, at_least(1)] = timedelta(seconds=30)
    """The time to send a request's headers or an SSH greeting. A body gets this time, and one more
    second for each 500 bytes."""


class LogSettings(Section):
    """The logs of the portal, the gateway and the agent. See docs/watching.md."""

    format: Annotated[Literal["text", "json"], BeforeValidator(any_case)] = "text"
    """How each line is written."""
    requests: bool = False
    """Whether the portal logs each HTTP request."""


class MetricsSettings(Section):
    """Metrics for Prometheus. See docs/watching.md."""

    token: Text | None = Field(default=None, repr=False)
    """The bearer token with which Prometheus reads `/metrics`."""
