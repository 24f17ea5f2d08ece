"""What a run has printed and left, for its owner alone."""

from pydantic import BaseModel
from sqlmodel import Session

from backend.protocol.commands import Binary
from backend.protocol.quantities import show_size
from backend.services.actors import Actor
from backend.services.commands import logs, records
from backend.services.commands.records import Found
from backend.services.commands.view import State, view_of
from backend.services.errors import Invalid, NotFound
from backend.services.lab import Lab
from backend.store.tables import Archive


class LogView(BaseModel):
    text: str
    """Standard output and standard error together. What is not UTF-8 is replaced."""
    skipped_bytes: int
    """So much is not kept, between the offset that was asked for and this text."""
    offset: int
    """From where to go on."""
    has_more: bool
    """Already."""
    is_complete: bool
    """The run has ended, and nothing follows."""
    state: State
    detail: str


class FilesView(BaseModel):
    zip: Binary
    """In base64. Its paths are those of the environment, without the first slash."""


def log(lab: Lab, actor: Actor, run: str, offset: int = 0) -> LogView:
    with lab.database.read() as session:
        found = _one(session, actor, run, "read the log of")
        [command], shown = found.commands, view_of(lab, session, actor, found)
        passage = logs.read(session, command, offset)
        has_more = passage.ends < command.log_bytes and passage.ends > offset
        return LogView(
            text=passage.text,
            skipped_bytes=passage.skipped_bytes,
            offset=passage.ends,
            has_more=has_more,
            is_complete=bool(command.ended_at) and not has_more,
            state=shown.state,
            detail=shown.detail,
        )


def log_from(lab: Lab, actor: Actor, run: str, last_bytes: int | None = None) -> str:
    """All that is kept of it, or of its end, with a line for each gap."""
    with lab.database.read() as session:
        [command] = _one(session, actor, run, "read the log of").commands
        offset, parts = max(0, command.log_bytes - (last_bytes or command.log_bytes)), []
        while (passage := logs.read(session, command, offset)).ends > offset:
            if passage.skipped_bytes:
                parts.append(f"\n[{show_size(passage.skipped_bytes)} are not kept]\n")
            parts.append(passage.text)
            offset = passage.ends
    return "".join(parts)


def files(lab: Lab, actor: Actor, run: str) -> FilesView:
    with lab.database.read() as session:
        found = _one(session, actor, run, "fetch the files of")
        if not (archive := session.get(Archive, found.commands[0].id)):
            words = view_of(lab, session, actor, found).files
            raise NotFound(f"Run {found.id} has left no files to fetch. {words}".strip())
        return FilesView(zip=archive.data)


def _one(session: Session, actor: Actor, run: str, doing: str) -> Found:
    found = records.find(session, actor, run).must_be_of(actor, doing)
    if found.is_an_array:
        example = records.id_of(found.commands[0])
        raise Invalid(f"Run {found.id} is an array. Name one of its tasks, such as {example}.")
    return found
