"""The Python client for a Labyard lab."""

from labyard.client import Client
from labyard.errors import DidNotStart, LabyardError, NoTicket, Refused, Unreachable
from labyard.models import (
    AuditEntry,
    Dataset,
    Enrolment,
    Environment,
    Image,
    Key,
    Machine,
    Person,
    Share,
    Sync,
    Token,
    Usage,
)
from labyard.version import __version__

__all__ = [
    "AuditEntry",
    "Client",
    "Dataset",
    "DidNotStart",
    "Enrolment",
    "Environment",
    "Image",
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
    "Usage",
    "__version__",
]
