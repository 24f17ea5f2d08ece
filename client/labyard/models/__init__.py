"""What the portal answers. Fields that a later portal adds are in `raw`."""

from labyard.models.environments import Environment, Jupyter, Mounted, Share, SshAddress, Usage
from labyard.models.library import Dataset, Image
from labyard.models.machines import (
    Card,
    Enrolment,
    Machine,
    MachineCard,
    Maintenance,
    Outsider,
    Processor,
)
from labyard.models.news import Event, Gone, Notice, Unsent
from labyard.models.people import AuditEntry, Key, Person, Sync, Token
from labyard.models.reply import R, Reply
from labyard.models.room import (
    Availability,
    BookedTime,
    CalendarEntry,
    Limit,
    Preset,
    Quota,
    Reservation,
    Smaller,
    Spec,
)

__all__ = [
    "AuditEntry",
    "Availability",
    "BookedTime",
    "CalendarEntry",
    "Card",
    "Dataset",
    "Enrolment",
    "Environment",
    "Event",
    "Gone",
    "Image",
    "Jupyter",
    "Key",
    "Limit",
    "Machine",
    "MachineCard",
    "Maintenance",
    "Mounted",
    "Notice",
    "Outsider",
    "Person",
    "Preset",
    "Processor",
    "Quota",
    "R",
    "Reply",
    "Reservation",
    "Share",
    "Smaller",
    "Spec",
    "SshAddress",
    "Sync",
    "Token",
    "Unsent",
    "Usage",
]
