"""The catalogue's images, and saved ones."""

from datetime import datetime
from enum import StrEnum

from sqlmodel import Field

from backend.protocol.images import Origin
from backend.store.columns import big, document, own_id, word
from backend.store.tables.base import Table


class ImageState(StrEnum):
    SAVING = "saving"
    READY = "ready"
    FAILED = "failed"
    REMOVING = "removing"


class Image(Table, table=True):
    """One of the catalogue, or one that a person has saved."""

    id: str = own_id()
    owner_id: str | None = Field(default=None, foreign_key="person.id", index=True)
    name: str
    description: str = ""
    state: ImageState = word(ImageState)
    detail: str = ""
    origin: Origin | None = document(Origin, nullable=True, default=None)
    size_bytes: int | None = big(default=None)
    # Of the start that it is saved from, and where that machine is to put it.
    start_id: str | None = None
    machine_id: str | None = Field(default=None, index=True)
    folder: str | None = None
    repository: str | None = None
    created_at: datetime
