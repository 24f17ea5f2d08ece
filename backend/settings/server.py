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
    url: Annotated[Text, AfterValidator(_of_postgresql)] = Field(repr=False)
    password: str | None = Field(default=None, repr=False)


class LimitSettings(Section):
    """Limits on the requests that one person or IP address can make to one portal or gateway."""

    requests_per_minute: _Limit = 6000
    open_requests: _Limit = 200
    connections: _Limit = 500
    signing_in: _Limit = 100
    request_timeout: Annotated[Duration, at_least(1)] = timedelta(seconds=30)


class LogSettings(Section):
    format: Annotated[Literal["text", "json"], BeforeValidator(any_case)] = "text"
    requests: bool = False


class MetricsSettings(Section):
    token: Text | None = Field(default=None, repr=False)
