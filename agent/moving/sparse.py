"""Reads a disk's file without its holes."""

import errno
import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from pathlib import Path

from backend.protocol.quantities import MIB

_BLOCK = MIB


def blocks_of(file: Path, left_out: Sequence[range] = ()) -> Iterator[tuple[int, bytes]]:
    """Each with its offset. One of zeros alone is empty, so both machines see the same ones
    whatever their file systems make of holes. `left_out` is sorted, and reads as zeros."""
    with file.open("rb") as opened:
        descriptor, offset = opened.fileno(), 0
        while (found := _next_data(descriptor, offset)) is not None:
            offset = found // _BLOCK * _BLOCK
            block = _without(os.pread(descriptor, _BLOCK, offset), offset, left_out)
            yield offset, b"" if block == bytes(len(block)) else block
            offset += _BLOCK


def _next_data(descriptor: int, offset: int) -> int | None:
    try:
        return os.lseek(descriptor, offset, os.SEEK_DATA)
    except OSError as error:
        if error.errno == errno.ENXIO:
            return None
        raise


def _without(block: bytes, offset: int, left_out: Sequence[range]) -> bytes:
    kept = bytearray(block)
    for number in range(bisect_right(left_out, offset, key=lambda one: one.stop), len(left_out)):
        first, last = max(0, left_out[number].start - offset), left_out[number].stop - offset
        if first >= len(block):
            break
        kept[first:last] = bytes(min(last, len(block)) - first)
    return bytes(kept)
