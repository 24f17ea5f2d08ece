"""The Python client for a Labyard lab."""

from labyard.client import Client
from labyard.errors import DidNotStart, LabyardError, Refused, Unreachable
from labyard.models import Enrolment, Environment, Key, Machine, Person
from labyard.version import __version__

__all__ = [
    "Client",
    "DidNotStart",
    "Enrolment",
    "Environment",
    "Key",
    "LabyardError",
    "Machine",
    "Person",
    "Refused",
    "Unreachable",
    "__version__",
]
