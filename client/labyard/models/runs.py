from dataclasses import field
from datetime import datetime

from labyard.models.reply import Reply


class Run(Reply):
    """A run, an array, or one task of an array."""

    id: str
    name: str
    owner: str
    state: str
    detail: str
    exit_status: int | None
    command: list[str] | None
    folder: str | None
    variables: list[str]
    size: str
    image: str | None
    keep: str
    files: str
    """What is kept of what it wrote on its own disk, in words."""
    has_archive: bool
    environment: str | None
    machine: str | None
    log_bytes: int = field(compare=False)
    array: str | None
    at_once: int | None
    tasks: dict[str, int] | None
    """Of an array: how many are in each state."""
    priority: int
    start: datetime | None
    after: list[str]
    after_any: list[str]
    time_limit_seconds: int | None
    created_at: datetime
    began_at: datetime | None
    ended_at: datetime | None


class Passage(Reply):
    """Of a run's log."""

    text: str
    skipped_bytes: int
    """So much before the text is not kept."""
    offset: int
    has_more: bool
    is_complete: bool
    state: str
    detail: str
