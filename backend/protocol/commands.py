"""A command that a container's start carries. Its end ends the start."""

import base64
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PlainSerializer

from backend.protocol.message import Count, Id, Message, Text
from backend.protocol.quantities import KIB

LARGEST_PIECE = 256 * KIB
LARGEST_ARCHIVE = 512 * KIB
"""In base64 it still fits into one request."""
FILES_NAMED = 3

Binary = Annotated[
    bytes,
    BeforeValidator(lambda sent: base64.b64decode(sent) if isinstance(sent, str) else sent),
    PlainSerializer(lambda data: base64.b64encode(data).decode(), when_used="json"),
]


class CommandOrder(Message):
    arguments: tuple[str, ...]
    variables: dict[str, str] = Field(default_factory=dict, repr=False)
    folder: str | None = None
    """Without one it runs in the home."""
    folder_is_optional: bool = False
    """The home stands in for it if it is not there."""
    log_end_bytes: int
    """So much is kept of its log's beginning, and as much of its end."""
    looks_for_files: bool = False
    """Its outcome is to say what it has left on its disk."""
    stops_its_own: bool = False
    """A stop signals it alone, and the other programs once it has ended."""


class Files(Message):
    """What a command has left on its disk, beside temporary files and caches."""

    count: Count
    examples: tuple[Text, ...] = Field(default=(), max_length=FILES_NAMED)
    archive: Binary | None = Field(default=None, max_length=LARGEST_ARCHIVE, repr=False)
    """A zip file of them all, if they are plain files and small enough."""


class Outcome(Message):
    """Root inside can forge its command's status, and harms nobody else by that."""

    exit_status: int | None = Field(default=None, ge=0, le=255)
    """As a shell gives it. None if it never began, or its container was killed around it."""
    was_stopped: bool = False
    """Its container was told to stop before it had ended."""
    killed_for_memory: bool = False
    """It, or any other program there."""
    ran_in: Literal["folder", "home"] = "folder"
    files: Files | None = None
    """None if nobody has looked, or could."""


class Output(Message):
    """A piece of a log. Sending one again does no harm."""

    start_id: Id
    has_begun: bool = True
    offset: int = Field(default=0, ge=0, lt=2**62)
    data: Binary = Field(default=b"", max_length=LARGEST_PIECE, repr=False)
    outcome: Outcome | None = None
    """It comes last, and before the report that the start has ended."""


class Received(Message):
    offset: Count
    """The portal needs nothing before it."""
