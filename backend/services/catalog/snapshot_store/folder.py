"""Keeps the store in a folder of the portal's host."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from backend import drives
from backend.durable import flush
from backend.protocol.quantities import MIB
from backend.services.catalog.snapshot_store.storage import (
    PARTIAL,
    SECONDS_FOR_A_STEP,
    File,
    Space,
)
from backend.store.columns import new_id

T = TypeVar("T")

_THREADS_OF_EACH = 4


class Folder:
    block_size = MIB

    def __init__(self, root: Path) -> None:
        self._root = root
        # A slow or dead drive holds only these threads, and reads never wait behind an fsync.
        self._reading = ThreadPoolExecutor(_THREADS_OF_EACH)
        self._writing = ThreadPoolExecutor(_THREADS_OF_EACH)

    async def read(self, path: str, start: int, length: int) -> tuple[bytes, int]:
        return await _call(self._reading, _read, self._root / path, start, length)

    async def write(self, path: str, blocks: AsyncIterator[bytes], size: int) -> None:
        partial = self._root / PARTIAL / new_id()
        try:
            await _call(self._writing, _create, partial)
            async for block in blocks:
                await _call(self._writing, _append, partial, block)
            await _call(self._writing, _commit, partial, self._root / path)
        except Exception:
            with suppress(OSError):  # The cleaner removes what is left.
                await _call(self._writing, partial.unlink)
            raise

    async def delete(self, path: str) -> None:
        await _call(self._writing, _delete, self._root / path)

    async def files(self, folder: str) -> list[File]:
        return await asyncio.wrap_future(self._reading.submit(list, self._walk(folder)))

    async def delete_folder(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            await asyncio.wrap_future(self._writing.submit(shutil.rmtree, self._root / folder))

    async def space(self) -> Space:
        return await _call(self._reading, self._space)

    async def drives(self) -> tuple[str, ...]:
        return await _call(self._reading, drives.under, self._root)

    async def close(self) -> None:
        for threads in (self._reading, self._writing):
            threads.shutdown(wait=False, cancel_futures=True)

    def _space(self) -> Space:
        usage = shutil.disk_usage(drives.nearest_existing(self._root))
        return Space(usage.free, usage.total)

    def _walk(self, folder: str) -> Iterator[File]:
        try:
            entries = list(os.scandir(self._root / folder))
        except FileNotFoundError:
            return
        for entry in entries:
            if entry.is_dir():
                yield from self._walk(f"{folder}/{entry.name}")
            else:
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    yield File(f"{folder}/{entry.name}", status.st_size, status.st_mtime)


async def _call(threads: ThreadPoolExecutor, call: Callable[..., T], *arguments: object) -> T:
    async with asyncio.timeout(SECONDS_FOR_A_STEP):
        return await asyncio.wrap_future(threads.submit(call, *arguments))


def _read(path: Path, start: int, length: int) -> tuple[bytes, int]:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(length), os.fstat(file.fileno()).st_size


def _create(path: Path) -> None:
    _make_folder(path.parent)
    path.touch(0o600, exist_ok=False)


def _append(path: Path, block: bytes) -> None:
    """Opening it for each block leaves nothing to close when an upload is cancelled."""
    with path.open("r+b") as file:
        file.seek(0, os.SEEK_END)
        file.write(block)


def _commit(partial: Path, target: Path) -> None:
    flush(partial)
    _make_folder(target.parent)
    partial.rename(target)
    flush(target.parent)


def _delete(path: Path) -> None:
    with suppress(FileNotFoundError):
        path.unlink()
        # After a power cut, an index must not come back without the packs that it lists.
        flush(path.parent)


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        _make_folder(path.parent)
        path.mkdir(0o700, exist_ok=True)
        flush(path.parent)
