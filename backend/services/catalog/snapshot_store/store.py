"""The store as one portal sees it: its marker, its free space, and what went wrong last.

The marker is a file whose random name the database keeps. A location without it is not this lab's
store, but for example the empty folder under a drive that is not mounted. So each write, each
listing and each missing file is checked against it.
"""

import asyncio
import hmac
import logging
import os
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from backend.protocol.quantities import GIB, KIB, MIB, show_size
from backend.services.catalog.snapshot_store.errors import (
    StoreFailure,
    StoreFull,
    WrongStore,
    failure_of,
)
from backend.services.catalog.snapshot_store.folder import Folder
from backend.services.catalog.snapshot_store.sftp import Sftp
from backend.services.catalog.snapshot_store.storage import PARTIAL, File, Space, Storage
from backend.services.core import NotFound
from backend.settings.snapshots import SnapshotSettings
from backend.store.columns import new_id

log = logging.getLogger(__name__)

T = TypeVar("T")

_MARKER_TEXT = "This folder holds a Labyard lab's snapshots. Do not delete this file.\nKey check: "
_SPARE, _SPARE_BYTES = "spare-space", 16 * MIB
_LARGEST_PROBE = 32 * MIB
_SECONDS_FOR_A_CHECK = 10
_SECONDS_UNTIL_FREED = 600
_SECONDS_UNTIL_ABANDONED = 15 * 60


@dataclass(frozen=True)
class Health:
    space: Space | None = None
    failure: StoreFailure | None = None
    drives: tuple[str, ...] = ()
    """The drives of this host that hold the store."""
    checked_at: datetime | None = None


def location_of(data_folder: Path, settings: SnapshotSettings) -> str:
    return settings.location or str(data_folder.absolute() / "snapshots")


def _storage_at(location: str, settings: SnapshotSettings) -> Storage:
    if settings.sftp and location.startswith("sftp:"):
        return Sftp(location, settings.sftp)
    if settings.s3 and location.startswith("s3:"):
        from backend.services.catalog.snapshot_store.s3 import S3  # Its library is large.

        return S3(location, settings.s3)
    return Folder(Path(location))


class Store:
    """Use it from one event loop. A `marker` of None means that nothing has been stored yet."""

    def __init__(self, data_folder: Path, settings: SnapshotSettings, secret: bytes) -> None:
        self.location = location_of(data_folder, settings)
        self.health = Health()
        """The result of the latest `examine`."""
        self.portal_url = ""
        """Where the portal's own restic reaches this portal, once it listens."""
        self.changing: Counter[str] = Counter()
        """For each repository, the uploads and deletions that this portal is in the middle of."""
        self._storage = _storage_at(self.location, settings)
        self._least_free = settings.least_free
        self._marker_text = _MARKER_TEXT + hmac.digest(secret, b"key check", "sha256")[:8].hex()
        self._failed_write_bytes = 0
        self._logged = ""
        self._latest_failure: StoreFailure | None = None
        self._database_threads = ThreadPoolExecutor(2)

    async def in_thread(self, call: Callable[..., T], *arguments: object) -> T:
        """For database calls. People's requests do not wait behind restic's for a thread."""
        return await asyncio.wrap_future(self._database_threads.submit(call, *arguments))

    async def close(self) -> None:
        await self._storage.close()
        self._database_threads.shutdown(wait=False)

    async def read(
        self, marker: str | None, path: str, start: int = 0, stop: int | None = None
    ) -> tuple[int, AsyncIterator[bytes]]:
        """Return the file's size, and the blocks from `start` to before `stop`."""
        step = self._storage.block_size
        with self._failures():
            try:
                length = step if stop is None else min(step, stop - start)
                first, size = await self._storage.read(path, start, length)
            except FileNotFoundError:
                await self._must_be_marked(marker)
                raise NotFound("The repository has no such file.") from None
        end = size if stop is None else min(size, stop)

        async def blocks() -> AsyncIterator[bytes]:
            yield first
            for offset in range(start + step, end, step):
                with self._failures():
                    block, _ = await self._storage.read(path, offset, min(step, end - offset))
                yield block

        return size, blocks()

    async def files(self, marker: str | None, folder: str) -> list[File]:
        with self._failures():
            await self._must_be_marked(marker)
            files = await self._storage.files(folder)
            # restic's prune would delete the data of each snapshot that a listing leaves out.
            await self._must_be_marked(marker)
        return files

    async def write(
        self,
        marker: str,
        path: str,
        blocks: AsyncIterator[bytes],
        size: int,
        is_cleaning: bool = False,
    ) -> None:
        """Only the cleaner may use the space that snapshots leave free."""
        with self._failures(), self.change_of(path):
            await self._must_be_marked(marker)
            if not is_cleaning:
                self._must_have_space(await self._storage.space())
            await self._write(path, blocks, size)

    async def delete(self, marker: str | None, path: str) -> None:
        with self._failures():
            await self._must_be_marked(marker)
            await self._storage.delete(path)

    async def delete_repository(self, marker: str | None, repository_id: str) -> None:
        with self._failures():
            await self._must_be_marked(marker)
            await self._storage.delete_folder(repository_id)
            await self._must_be_marked(marker)

    async def new_marker(self) -> str:
        """Mark the location. Of several markers, only the one that the database keeps counts."""
        marker, text = new_id(), f"{self._marker_text}\n".encode()
        with self._failures():
            await self._write(_path_of(marker), as_blocks(text), len(text))
            await self._keep_spare_space()
        return marker

    async def check(self, marker: str | None, for_writing: bool) -> None:
        """Raise what a machine's request would meet."""
        with self._failures():
            async with asyncio.timeout(_SECONDS_FOR_A_CHECK):
                await self._must_be_marked(marker)
                if for_writing:
                    self._must_have_space(await self._storage.space())
            if for_writing and self._failed_write_bytes:
                await self._probe()

    async def examine(self, marker: str | None, now: datetime, may_write: bool = True) -> Health:
        """Check the store with a real write, and keep the result in `health`."""
        space, failure, drives = None, None, tuple[str, ...]()
        try:
            with self._failures():
                async with asyncio.timeout(_SECONDS_FOR_A_CHECK):
                    await self._must_be_marked(marker)
                    space = await self._storage.space()
                    if isinstance(self._storage, Folder):
                        drives = await self._storage.drives()
                self._must_have_space(space)
                if may_write:
                    await self._probe()
            self._logged = ""
        except StoreFailure as error:
            failure = error
        self.health = Health(space, failure, drives, now)
        return self.health

    def take_latest_failure(self) -> StoreFailure | None:
        """Return the latest failure of any request or check, unless it was returned before."""
        failure, self._latest_failure = self._latest_failure, None
        return failure

    async def tidy(self, marker: str | None) -> None:
        """Delete the uploads of portals that were killed, and put the spare space back."""
        with self._failures():
            await self._must_be_marked(marker)
            for file in await self._storage.files(PARTIAL):
                if file.modified_at < time.time() - _SECONDS_UNTIL_ABANDONED:
                    await self._storage.delete(file.path)
            if marker:
                await self._keep_spare_space()

    async def space(self) -> Space | None:
        with self._failures():
            return await self._storage.space()

    async def make_space_for_cleaning(self) -> bool:
        """Return whether the store is full. If so, free the spare space for a new index."""
        space = await self.space()
        if is_full := self._is_short(space) or self._failed_write_bytes > 0:
            with self._failures(), suppress(FileNotFoundError):
                await self._storage.read(_SPARE, 0, 1)
                await self._storage.delete(_SPARE)
                if not space:
                    await self._wait_until_writable()
        return is_full

    async def _wait_until_writable(self) -> None:
        """An S3 server may free a deleted file's space only later: MinIO within 5 minutes."""
        path, deadline = f"{PARTIAL}/probe-{new_id()}", time.monotonic() + _SECONDS_UNTIL_FREED
        while time.monotonic() < deadline:
            with suppress(OSError):
                await self._storage.write(path, _noise(KIB), KIB)
                await self._storage.delete(path)
                return
            await asyncio.sleep(1)

    def least_free(self, space: Space) -> int:
        return self._least_free or min(space.total // 20, 10 * GIB)

    def _is_short(self, space: Space | None) -> bool:
        return space is not None and space.free < self.least_free(space)

    def _must_have_space(self, space: Space | None) -> None:
        if space and self._is_short(space):
            raise StoreFull(
                f"{self.location} has {show_size(space.free)} free, and snapshots must leave "
                f"{show_size(self.least_free(space))} free. Free some space there, or move the "
                "store to a larger drive."
            )

    async def _must_be_marked(self, marker: str | None) -> None:
        if not marker:
            return
        try:
            text, _ = await self._storage.read(_path_of(marker), 0, KIB)
        except FileNotFoundError:
            raise WrongStore(
                f"{self.location} does not hold this lab's snapshots: the file {_path_of(marker)} "
                "is missing. Mount its drive, or correct location in [snapshots]. All portals "
                "must use the same store."
            ) from None
        if text.split()[-1:] != self._marker_text.encode().split()[-1:]:
            raise WrongStore(
                f"The snapshots in {self.location} were made with other keys than this lab has "
                "now. Take the folder keys from a backup."
            )

    async def _write(self, path: str, blocks: AsyncIterator[bytes], size: int) -> None:
        try:
            await self._storage.write(path, blocks, size)
        except OSError:
            self._failed_write_bytes = max(self._failed_write_bytes, min(size, _LARGEST_PROBE))
            raise

    async def _probe(self) -> None:
        """A quota may allow a small file, so the probe is as large as a write that has failed."""
        path, size = f"{PARTIAL}/probe-{new_id()}", max(KIB, self._failed_write_bytes)
        await self._write(path, _noise(size), size)
        await self._storage.delete(path)
        self._failed_write_bytes = 0

    async def _keep_spare_space(self) -> None:
        """Other programs may fill the drive to its last byte, and pruning must still work."""
        space = await self._storage.space()
        if self._failed_write_bytes or self.changing:
            return
        # S3 does not say how much is free.
        size = min(_SPARE_BYTES, space.total // 50) if space else _SPARE_BYTES
        if not space or space.free > self.least_free(space) + 2 * size:
            try:
                await self._storage.read(_SPARE, 0, 1)
            except FileNotFoundError:
                with suppress(OSError):
                    await self._storage.write(_SPARE, _noise(size), size)

    @contextmanager
    def change_of(self, path: str) -> Iterator[None]:
        """Count a change of this path's repository in `changing`."""
        repository = Counter([path.partition("/")[0]])
        self.changing += repository
        try:
            yield
        finally:
            self.changing -= repository

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            try:
                yield
            except OSError as error:
                raise failure_of(error, self.location) from None
        except StoreFailure as failure:
            if self._logged != failure.code:
                log.warning("%s. %s", failure.subject, failure.for_admins)
            self._logged, self._latest_failure = failure.code, failure
            raise


async def as_blocks(data: bytes) -> AsyncIterator[bytes]:
    yield data


async def _noise(size: int) -> AsyncIterator[bytes]:
    """Zeros would take no space on a drive that compresses."""
    block = os.urandom(min(size, MIB))
    for offset in range(0, size, MIB):
        yield block[: size - offset]


def _path_of(marker: str) -> str:
    return f"labyard-store-{marker}"
