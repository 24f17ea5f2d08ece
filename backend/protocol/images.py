"""Images that people save from their environments."""

from pydantic import Field

from backend.protocol.message import Count, Id, Message, Text


class Origin(Message):
    """Where a machine gets an image: from a registry, or from a file in the shared folder."""

    reference: str | None = None
    file: str | None = None
    digest: str | None = Field(default=None, pattern=r"^[0-9a-f]{64}$")
    """Of a saved image."""
    variables: tuple[str, ...] = ()


class SaveOrder(Message):
    id: Id
    start_id: Id
    folder: str | None = None
    repository: str | None = None


class Removal(Message):
    id: Id
    folder: str | None = None


class Saved(Message):
    id: Id
    origin: Origin | None = None
    size_bytes: Count = 0
    problem: Text = ""
