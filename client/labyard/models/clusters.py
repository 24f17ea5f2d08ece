from dataclasses import field
from datetime import datetime

from labyard.models.environments import Environment
from labyard.models.reply import Reply
from labyard.models.room import Spec


class Member(Environment):
    address: str
    """On its cluster's network, for as long as it exists."""
    run: str | None
    """The id of the run that it was made for."""


class Cluster(Reply):
    name: str
    owner: str
    state: str
    """An environment's, or "booked", or "partial" while only some members run."""
    detail: str
    size: int
    layout: str
    same_cpu_level: bool
    cpu_level: str | None
    spec: Spec
    members: list[Member]
    """By number, with those that are being deleted."""
    added: list[str]
    """In the answer to a growth, the names of the new members."""
    guaranteed_until: datetime | None
    borrowed: bool
    expected_start: datetime | None = field(compare=False)
    queue_place: int | None
    booked_start: datetime | None
    booked_end: datetime | None
    keep_alive_seconds: int | None
    """While it is to be stopped after so long without a keep-alive."""
    portal_url: str
    """Where browsers find the portal."""
    created_at: datetime
    rights: list[str]
