from dataclasses import field
from datetime import datetime

from labyard.models.environments import Environment
from labyard.models.reply import Reply


class Deleted(Environment):
    """An environment as it is being deleted."""

    purge_at: datetime | None = field(compare=False)
    """Until when the trash keeps its disk. None if it is purged, or has never run."""
    kept_reservations: list[str] = field(compare=False)
    """They were to start it, and still hold their resources."""
    cancelled_reservations: list[str] = field(compare=False)


class Undeleted(Environment):
    reservations: list[str] = field(compare=False)
    """They were to start it before it was deleted, and now will again."""


class Trashed(Reply):
    """A deleted environment whose disk is in the trash."""

    id: str
    """Tells apart those of one name."""
    name: str
    owner: str
    machine: str
    disk_bytes: int
    used_bytes: int | None
    from_run: bool
    stopping: bool
    """It can be undeleted once it has stopped."""
    created_at: datetime
    deleted_at: datetime
    purge_at: datetime
    """When its disk is removed for good. That is sooner if its machine needs the space."""
