"""The section that puts the lab's data in PostgreSQL."""

from typing import Annotated

from pydantic import AfterValidator, Field

from backend.settings.values import Section, Text


def _of_postgresql(url: str) -> str:
    scheme, _, rest = url.partition("://")
    if scheme.lower() not in ("postgresql", "postgres"):
        raise ValueError("must be like postgresql://labyard@db.example.org/labyard")
    return f"postgresql://{rest}"


class DatabaseSettings(Section):
    url: Annotated[Text, AfterValidator(_of_postgresql)] = Field(repr=False)
    password: str | None = Field(default=None, repr=False)
