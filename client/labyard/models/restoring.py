"""A lab that was restored from a backup."""

from dataclasses import dataclass
from datetime import datetime

from labyard.models.reply import Reply


@dataclass(frozen=True)
class Difference(Reply):
    machine: str
    environment: str
    kind: str
    text: str


@dataclass(frozen=True)
class Review(Reply):
    backed_up_at: datetime | None
    reported: list[str]
    unheard: list[str]
    differences: list[Difference]


@dataclass(frozen=True)
class Stray(Reply):
    disk: str
    machine: str
    running: bool
    owner: str | None
    name: str | None
    size: str | None
