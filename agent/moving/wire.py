"""What passes between two machines: a question of one line, and then frames."""

import hashlib
import json
import struct
from collections.abc import Iterator
from io import BufferedIOBase
from typing import Any, Literal

from backend.protocol.message import Count, Message
from backend.protocol.quantities import MIB
from backend.provisioners.interface import ProvisionError

BLOCK = 4 * MIB
SECONDS_OF_SILENCE = 60
DATA, NOTHING, END, PROBLEM = range(4)
"""NOTHING only shows that the sender is at work. END has JSON, and PROBLEM a sentence."""

_HEAD = struct.Struct(">BQI")


class Question(Message):
    secret: str
    part: Literal["facts", "base", "disk"]
    since: Count = 0
    """What lies before this offset has arrived already."""


def send(way: BufferedIOBase, kind: int, data: bytes = b"", offset: int = 0) -> None:
    way.write(_HEAD.pack(kind, offset, len(data)) + data)
    way.flush()


def frames(way: BufferedIOBase, end: dict[str, Any]) -> Iterator[tuple[int, bytes]]:
    """Each with its offset. Fills in `end`, and raises unless that has come."""
    while True:
        kind, offset, length = _HEAD.unpack(_exactly(way, _HEAD.size))
        data = _exactly(way, min(length, BLOCK))
        if kind == PROBLEM:
            raise ProvisionError(data.decode(errors="replace"))
        if kind == END:
            end.update(json.loads(data))
            return
        yield offset, data


def _exactly(way: BufferedIOBase, length: int) -> bytes:
    if len(data := way.read(length)) < length:
        raise ConnectionError("the connection ended early")
    return data


class Sum:
    """SHA-256 over the blocks that are not all zeros, each with its offset."""

    def __init__(self) -> None:
        self._sum = hashlib.sha256()

    def add(self, offset: int, block: bytes) -> None:
        if block:
            self._sum.update(struct.pack(">QI", offset, len(block)))
            self._sum.update(block)

    def __str__(self) -> str:
        return self._sum.hexdigest()
