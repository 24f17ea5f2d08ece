"""Notices and events."""

from datetime import datetime

from labyard.models.environments import Environment
from labyard.models.reply import Reply
from labyard.models.room import Reservation


class Notice(Reply):
    id: int
    topic: str
    subject: str
    text: str
    created_at: datetime
    read_at: datetime | None


class Unsent(Reply):
    person: str
    way: str
    subject: str
    tries: int
    problem: str
    due_at: datetime | None


class Gone(Reply):
    """Deleted, over, or no longer the caller's to see."""

    owner: str
    name: str


class Event(Reply):
    kind: str
    """One of environment, reservation, environment_gone, reservation_gone, notice and ready."""
    subject: Environment | Reservation | Gone | Notice | None
    """None for `ready`, and for kinds that a later portal adds."""
