"""The tables. A change here needs a migration, and a test fails until it has one."""

from backend.store.tables.base import Fact, Table, Topic
from backend.store.tables.datasets import Circle, Dataset
from backend.store.tables.environments import Disk, Environment, Lease, Share, Start
from backend.store.tables.images import Image, ImageState
from backend.store.tables.machines import Enrolment, Machine
from backend.store.tables.people import (
    AuditEntry,
    Credential,
    CredentialKind,
    Guess,
    HeldTicket,
    Membership,
    Person,
    Role,
    Source,
    SshKey,
)

__all__ = [
    "AuditEntry",
    "Circle",
    "Credential",
    "CredentialKind",
    "Dataset",
    "Disk",
    "Enrolment",
    "Environment",
    "Fact",
    "Guess",
    "HeldTicket",
    "Image",
    "ImageState",
    "Lease",
    "Machine",
    "Membership",
    "Person",
    "Role",
    "Share",
    "Source",
    "SshKey",
    "Start",
    "Table",
    "Topic",
]
