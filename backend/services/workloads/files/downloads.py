"""Lists and downloads an environment's files, whether it runs or is stopped."""

import asyncio
import posixpath
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from urllib.parse import quote, unquote

from backend.connect import sftp_answers
from backend.protocol.files import FileError, Head, Query, as_bytes
from backend.services.core import Actor, Lab
from backend.services.core.errors import Unavailable
from backend.services.core.paging import PageRequest
from backend.services.workloads import stopped_disks
from backend.services.workloads.files import access
from backend.services.workloads.files.access import Place
from backend.services.workloads.files.views import FileInfoView, FolderView, view_of
from backend.services.workloads.stopped_disks import ReadableDisk

_SECONDS_STALLED = 120
# Each piece costs a write to the client, so the members of small files are sent together.
_LEAST_PIECE_BYTES = 64 * 1024
_AUDITED = {"list": "browse", "read": "download", "archive": "download"}

Parts = AsyncGenerator[Head | bytes, None]


@dataclass(frozen=True)
class Download:
    """The caller must close it."""

    head: Head
    _parts: Parts

    @classmethod
    async def of(cls, parts: Parts) -> "Download":
        """Each refusal comes before the first byte."""
        head = await anext(parts)
        assert isinstance(head, Head)
        return cls(head, parts)

    async def pieces(self) -> AsyncGenerator[bytes, None]:
        """A Problem is raised if the download cannot be completed."""
        async for part in self._parts:
            assert isinstance(part, bytes)
            yield part

    async def aclose(self) -> None:
        await self._parts.aclose()


async def describe(lab: Lab, actor: Actor, place: Place, measure: bool = False) -> FileInfoView:
    query = Query("measure" if measure else "describe", "")
    async with aclosing(await begin(lab, actor, place, query)) as answer:
        head = answer.head
    files, total_bytes = head.totals or (None, None)
    return FileInfoView(
        **dict(view_of(head.path, head.entry)), files=files, total_bytes=total_bytes
    )


async def listing(lab: Lab, actor: Actor, place: Place, page: PageRequest) -> FolderView:
    after = unquote(page.cursor or "", errors="surrogateescape")
    query = Query("list", "", after, page.limit or 1000)
    async with aclosing(await begin(lab, actor, place, query)) as answer:
        head = answer.head
    entries = head.children[: query.limit]
    return FolderView(
        folder=view_of(head.path, head.entry),
        items=[view_of(posixpath.join(head.path, entry.name), entry) for entry in entries],
        next=quote(as_bytes(entries[-1].cursor)) if len(head.children) > query.limit else None,
    )


async def begin(lab: Lab, actor: Actor, place: Place, query: Query) -> Download:
    """The query's path is taken from `place`."""
    return await Download.of(_checked_parts(lab, actor, place, query))


async def _checked_parts(lab: Lab, actor: Actor, place: Place, query: Query) -> Parts:
    allowed = await asyncio.to_thread(access.begin, lab, actor, place, _AUDITED.get(query.action))
    answer = _parts(allowed, query._replace(path=allowed.path))
    with lab.allowances.connections.one_for(actor.id):
        async with aclosing(in_large_pieces(allowed.source.name, answer)) as parts:
            async for part in parts:
                await allowed.check()
                yield part


async def in_large_pieces(name: str, answer: Parts) -> Parts:
    """Also turn the failures of an environment's answer into problems."""
    held = bytearray()
    try:
        async with aclosing(answer) as parts:
            while True:
                async with asyncio.timeout(_SECONDS_STALLED):
                    part = await anext(parts, None)
                if isinstance(part, bytes) and (held or len(part) < _LEAST_PIECE_BYTES):
                    held += part
                    part = b""
                if len(held) >= _LEAST_PIECE_BYTES or part is None:
                    yield bytes(held)
                    held.clear()
                if part is None:
                    return
                if part:
                    yield part
    except FileError as error:
        raise access.problem_of(name, error) from None
    except TimeoutError:
        text = (
            f'Environment "{name}" has not answered for {_SECONDS_STALLED} s. A file server may '
            "be down."
        )
        raise Unavailable(text, "unreachable") from None


async def _parts(allowed: access.Access, query: Query) -> Parts:
    if isinstance(allowed.source, ReadableDisk):
        async with aclosing(stopped_disks.answer(allowed.lab, allowed.source, query)) as parts:
            async for part in parts:
                yield part
        return
    async with (
        access.sftp_of(allowed.lab, allowed.source) as sftp,
        aclosing(sftp_answers.answer(sftp, query)) as parts,
    ):
        async for part in parts:
            yield part
