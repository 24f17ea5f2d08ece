"""The Python client for a Labyard lab."""

from labyard.client import Client
from labyard.errors import DidNotStart, LabyardError, NoTicket, Refused, Unreachable
from labyard.models import (
    AuditEntry,
    Enrolment,
    Environment,
    Key,
    Machine,
    Person,
    Share,
    Sync,
    Token,
)
from labyard.version import __version__

__all__ = [
    "AuditEntry",
    "Client",
    "DidNotStart",
    "Enrolment",
    "Environment",
    "Key",
    "LabyardError",
    "Machine",
    "NoTicket",
    "Person",
    "Refused",
    "Share",
    "Sync",
    "Token",
    "Unreachable",
    "__version__",
]
