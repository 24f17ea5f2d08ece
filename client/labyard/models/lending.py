"""Idle room that is lent."""

from datetime import datetime

from labyard.models.reply import Reply


class Setback(Reply):
    machine: str
    failures: int
    detail: str
    retry_at: datetime


class Template(Reply):
    name: str
    size: str
    image: str | None
    command: list[str]
    variables: dict[str, str]
    secrets: list[str]
    """Their names."""
    machines: list[str]
    most: int | None
    open: list[str]
    outside: bool
    in_words: str
    state: str
    detail: str
    environments: int
    setbacks: list[Setback]


class Loan(Reply):
    name: str
    machine: str
    state: str
    detail: str
    created_at: datetime
    ended_at: datetime | None


class LentLog(Reply):
    environment: str
    text: str
