"""Datasets and images."""

from labyard.models.reply import Reply


class Dataset(Reply):
    name: str
    description: str
    path: str
    readable: bool
    writable: bool
    machines: dict[str, str]
    source: str | None
    readers: list[str] | None
    writers: list[str] | None


class Image(Reply):
    name: str
    description: str
    private: bool
    kind: str
    reference: str | None
    state: str
    detail: str
    size_bytes: int | None
