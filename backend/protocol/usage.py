"""What goes on inside running environments, and beside them."""

from datetime import datetime
from typing import Literal

from backend.protocol.message import Count, Id, Message, Text
from backend.protocol.mounts import Mounted


class Usage(Message):
    cpu_millis: Count = 0
    memory_bytes: Count = 0
    disk_bytes: Count = 0


class Notice(Message):
    """Something that the owner should know."""

    topic: Text
    text: Text
    at: datetime | None = None


class Alarm(Notice):
    """A notice that also goes to the owner's inbox, and to the admins'."""

    start_id: Id
    subject: Text
    """It follows the environment's name."""
    for_admins: Text
    """What they should know beyond the text."""
    at: datetime


class Activity(Message):
    quiet_seconds: Count
    """For how long it has been watched without real use."""
    was_active: bool
    """That time began with use, and not just with the watch."""


class Measured(Message):
    usage: Usage | None = None


class Inside(Measured):
    start_id: Id
    activity: Activity | None = None
    home: Literal["lab", "own"] | None = None
    datasets: tuple[Mounted, ...] = ()
    notices: tuple[Notice, ...] = ()


class Outside(Message):
    """What the machine's own programs, and whoever sits at it, use."""

    cpu_millis: Count = 0
    memory_bytes: Count = 0
    taken_cpu_millis: Count = 0
    """The part of that which reaches into what the machine offers."""
    taken_memory_bytes: Count = 0
