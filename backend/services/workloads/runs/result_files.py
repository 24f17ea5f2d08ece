"""Streams the files that a run has written, as one tar archive. An array's are under INDEX/.

Small results are in the database. Others are read from the disk of the environment that the task
has left.
"""

import asyncio
import io
import stat
import time
import zipfile
import zlib
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, suppress
from datetime import UTC, datetime

from backend.protocol import files, results
from backend.protocol.files import Entry, FileError, Head, Query
from backend.services.core import Actor, Conflict, Lab, NotFound, Problem
from backend.services.core.health import OUTAGES
from backend.services.fleet import allocations
from backend.services.workloads import stopped_disks
from backend.services.workloads.files.downloads import Download, Parts, in_large_pieces
from backend.services.workloads.runs import records
from backend.services.workloads.runs.view import view_of
from backend.services.workloads.stopped_disks import ReadableDisk
from backend.store.tables import Archive, Environment, Task

_SECONDS_BETWEEN_CHECKS, _SECONDS_BETWEEN_RENEWALS = 1, 60


async def begin(
    lab: Lab, actor: Actor, run_id: str, query: Query, reauthenticate: Callable[[], Actor]
) -> Download:
    """Of the query, `after`, `start` and `etag` say where an earlier download was cut off."""
    name, tasks = await asyncio.to_thread(_tasks_with_files, lab, actor, run_id)
    parts = _checked(lab, actor, _archive(lab, actor, name, tasks, query), reauthenticate)
    return await Download.of(parts)


def _tasks_with_files(lab: Lab, actor: Actor, run_id: str) -> tuple[str, dict[str, int | None]]:
    """Return the archive's name, and by each task's id the number of its folder there."""
    with lab.database.read() as session:
        record = records.find(session, actor, run_id).must_be_owned_by(actor, "fetch the files of")
        if not (view := view_of(lab, session, actor, record)).has_files:
            note = view.files if view.ended_at else "They can be fetched once it has ended."
            raise NotFound(f"Run {record.id} has left no files to fetch. {note}".strip())
        tasks = (task for task in record.tasks if task.ended_at and task.may_have_files)
        return f"{view.name}-{view.id}", {
            task.id: task.index if record.is_an_array else None for task in tasks
        }


async def _checked(
    lab: Lab, actor: Actor, parts: Parts, reauthenticate: Callable[[], Actor]
) -> Parts:
    checked_at = time.monotonic()
    with lab.allowances.connections.one_for(actor.id):
        async with aclosing(parts):
            async for part in parts:
                if time.monotonic() > checked_at + _SECONDS_BETWEEN_CHECKS:
                    with suppress(*OUTAGES):
                        await asyncio.to_thread(reauthenticate)
                    checked_at = time.monotonic()
                yield part


async def _archive(
    lab: Lab, actor: Actor, name: str, tasks: dict[str, int | None], query: Query
) -> Parts:
    head = Head("/", Entry(name, stat.S_IFDIR, 0, 0))
    if None in tasks.values():
        async with aclosing(_of_task(lab, next(iter(tasks)), query._replace(top=name))) as pieces:
            first = await anext(pieces)  # A refusal comes before the reply has begun.
            yield head
            yield first
            async for piece in pieces:
                yield piece
    else:
        yield head
        for task_id, index in tasks.items():
            assert index is not None
            if not (own := _query_of_task(query._replace(top=f"{name}/{index}"), index)):
                continue
            async with aclosing(_of_task(lab, task_id, own)) as pieces:
                try:
                    yield await anext(pieces)
                except Problem as problem:
                    error = FileError("file_error", f"Task {index}: {problem.detail}")
                    yield files.archive_note(index, error)
                async for piece in pieces:
                    yield piece
    yield files.ARCHIVE_END


def _query_of_task(query: Query, index: int) -> Query | None:
    """Return None if all of the task's files were delivered."""
    first, prefix = query.after.partition("/")[0], f"{index}/"
    if first.isdecimal() and len(first) < 10 and int(first) > index:
        return None
    after, etag = (
        text.removeprefix(prefix) if text.startswith(prefix) else ""
        for text in (query.after, query.etag)
    )
    return query._replace(after=after, etag=etag)


async def _of_task(lab: Lab, task_id: str, query: Query) -> AsyncGenerator[bytes, None]:
    """The first piece is empty, and says that the files can be read."""
    uploaded_to, source = await asyncio.to_thread(_source_of, lab, task_id)
    query = query._replace(action="results", path=uploaded_to or "/")
    if isinstance(source, bytes):
        try:
            members = await asyncio.to_thread(lambda: b"".join(_from_zip(source, query)))
        except (zipfile.BadZipFile, zlib.error):
            raise Conflict("The portal's copy of the run's files is damaged.", "damaged") from None
        yield b""
        yield members
        return
    renewed_at = time.monotonic()
    answer = in_large_pieces(source.name, stopped_disks.answer(lab, source, query))
    async with aclosing(answer) as parts:
        async for part in parts:
            yield b"" if isinstance(part, Head) else part
            if time.monotonic() > renewed_at + _SECONDS_BETWEEN_RENEWALS:
                with suppress(*OUTAGES):
                    await asyncio.to_thread(stopped_disks.renew, lab, source)
                renewed_at = time.monotonic()


def _source_of(lab: Lab, task_id: str) -> tuple[str, bytes | ReadableDisk]:
    with lab.database.read() as session:
        if not (task := session.get(Task, task_id)):
            raise NotFound("The run was forgotten.")
        uploaded_to = task.files.uploaded_to if task.files else ""
        if archive := session.get(Archive, task_id):
            return uploaded_to, archive.data
    with lab.database.write() as session:
        environment = session.get_one(Environment, task.environment_id)
        name = environment.name
        if environment.delete_asked_at or environment.owner_id != task.owner_id:
            raise NotFound(f'The files were in "{name}", which was deleted.')
        if not (task.files and task.files.is_listed):
            step = f"To look: labyard files {name}:/"
            raise NotFound(f'The files in "{name}" could not be listed. {step}')
        if allocations.of(session, environment):
            step = f"Stop it, or copy them with labyard cp -r {name}:PATH"
            raise Conflict(f'The files are in "{name}", which is running. {step}.', "still_running")
        return uploaded_to, stopped_disks.open_disk(lab, session, environment, False)


def _from_zip(data: bytes, query: Query) -> Iterator[bytes]:
    def open_file(path: str) -> tuple[Entry, results.Read]:
        info = archive.getinfo(path[1:])
        modified = int(datetime(*info.date_time, tzinfo=UTC).timestamp())
        mode = stat.S_IFREG | info.external_attr >> 16 & 0o777
        content = archive.read(info)
        return Entry(path, mode, len(content), modified), lambda a, b: iter([content[a:b]])

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        yield from results.members([f"/{name}" for name in archive.namelist()], query, open_file)
