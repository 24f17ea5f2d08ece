"""A command that a container's start carries. Its end ends the start."""

import base64
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PlainSerializer

from backend.protocol.message import Count, Id, Message, Text
from backend.protocol.quantities import KIB

LARGEST_PIECE = 640 * KIB
"""In base64, and with its spans, it still fits into one request."""
LARGEST_ARCHIVE = 512 * KIB
"""In base64 it still fits into one request."""
FILES_NAMED = 3
OVERFLOW_FOLDER = "/var/log/labyard"
"""On a run's disk. Its files `stdout` and `stderr` hold the output that is past the limit."""


def _from_base64(sent: object) -> object:
    try:
        return base64.b64decode(sent, validate=True) if isinstance(sent, str) else sent
    except ValueError:
        raise ValueError("must be base64, on one line") from None


Binary = Annotated[
    bytes,
    BeforeValidator(_from_base64),
    PlainSerializer(lambda data: base64.b64encode(data).decode(), when_used="json"),
]
Offset = Annotated[int, Field(ge=0, lt=2**62)]
Stdin = Literal["empty", "sent", "unreadable"]
FolderSource = Literal["requested", "typed", "image", "new"]


class CommandOrder(Message):
    arguments: tuple[str, ...]
    variables: dict[str, str] = Field(default_factory=dict, repr=False)
    folder: str | None = None
    """Without one, and unless it is optional, the command runs in the home."""
    folder_is_optional: bool = False
    """Then it is used only if it is in a lab home or a dataset. Otherwise the command runs in the
    image's WORKDIR, or in a new empty folder."""
    stdin: Stdin = "empty"
    output_limit: int | None = None
    """Output up to this size is kept whole, and the rest is copied to OVERFLOW_FOLDER."""
    log_end_bytes: int
    """So much of the log's end is kept too."""
    looks_for_files: bool = False
    """Its outcome is to say what it has left on its disk."""
    stops_its_own: bool = False
    """A stop signals it alone, and the other programs once it has ended."""

    @property
    def log_start_bytes(self) -> int:
        """How much of the log's beginning is kept."""
        return self.output_limit or self.log_end_bytes


class WorkingFolder(Message):
    path: Text
    source: FolderSource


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
    left_programs: bool = False
    """Background jobs that it had started did not finish by themselves, and were ended."""
    missing_dataset: Text = ""
    """One that it looked for, and that was not mounted then."""
    log_bytes: Offset = 0
    """The size of its log when it ended."""
    overflow: Literal["whole", "cut"] | None = None
    """Whether its disk holds all the output that was past the limit. None if there was none."""
    files: Files | None = None
    """None if nobody has looked, or could."""


class Output(Message):
    """A piece of a log. Sending one again does no harm."""

    start_id: Id
    has_begun: bool = True
    folder: WorkingFolder | None = None
    offset: Offset = 0
    data: Binary = Field(default=b"", max_length=LARGEST_PIECE, repr=False)
    stderr: tuple[tuple[Offset, Offset], ...] = Field(default=(), repr=False)
    """The spans of the log that are standard error, in order."""
    outcome: Outcome | None = None
    """It comes last, and before the report that the start has ended."""


class Received(Message):
    offset: Count
    """The portal needs nothing before it."""


class InputWanted(Message):
    start_id: Id
    offset: Offset = 0


class Input(Message):
    """A piece of a command's standard input."""

    data: Binary = Field(default=b"", repr=False)
    is_last: bool = False
    is_abandoned: bool = False
    """With `is_last`: its sender left before the first byte, so a command that reads it fails."""
