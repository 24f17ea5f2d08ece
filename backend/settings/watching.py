"""The sections for whoever watches over the lab."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from backend.protocol.names import any_case
from backend.settings.values import Section, Text


class LogSettings(Section):
    format: Annotated[Literal["text", "json"], BeforeValidator(any_case)] = "text"
    requests: bool = False


class MetricsSettings(Section):
    token: Text | None = Field(default=None, repr=False)
