"""A command's log, of which the beginning and the end are kept. Offsets count all that it wrote."""

import codecs
from dataclasses import dataclass
from typing import Any

from sqlmodel import Session, col, delete, func, select, update

from backend.protocol.commands import LARGEST_PIECE
from backend.protocol.quantities import KIB
from backend.services.lab import Lab
from backend.store.tables import Command, LogPiece

# Lines that trickle in are joined up to this size, so that rows stay few.
_SMALL_PIECE = 16 * KIB
_PIECES_READ = 16


@dataclass(frozen=True)
class Passage:
    text: str
    skipped_bytes: int
    """Before the text."""
    ends: int


def topic(owner_id: str) -> str:
    return f"logs:{owner_id}"


def add(session: Session, command: Command, offset: int, data: bytes, end_bytes: int) -> None:
    if not (data := data[max(command.log_bytes - offset, 0) :]):
        return
    offset = max(offset, command.log_bytes)
    command.log_bytes = offset + len(data)
    command.kept_log_bytes += len(data)
    # No piece lies across the end of the beginning.
    cut = max(end_bytes - offset, 0)
    for begins, part in ((offset, data[:cut]), (offset + cut, data[cut:])):
        if part:
            _append(session, command, begins, part, may_join=begins != end_bytes)
    oldest = command.log_bytes - end_bytes
    middle = _pieces(command).where(LogPiece.begins >= end_bytes, LogPiece.begins < oldest)
    for piece in session.exec(middle).all():
        dropped = min(oldest, piece.ends) - piece.begins
        command.kept_log_bytes -= dropped
        if piece.ends <= oldest:
            session.delete(piece)
        else:
            piece.begins, piece.data = oldest, piece.data[dropped:]


def read(session: Session, command: Command, offset: int) -> Passage:
    """From there on, up to the next gap. What is not UTF-8 is replaced."""
    pieces = session.exec(_pieces(command).where(LogPiece.ends > offset).limit(_PIECES_READ)).all()
    begins = max(offset, pieces[0].begins if pieces else command.log_bytes)
    data = b""
    for piece in pieces:
        if piece.begins > begins + len(data) or len(data) >= LARGEST_PIECE:
            break
        data += piece.data[begins + len(data) - piece.begins :]
    ends = begins + len(data)
    goes_on = any(piece.begins == ends for piece in pieces) or len(pieces) == _PIECES_READ
    may_go_on = (goes_on and len(data) > 3) or (ends == command.log_bytes and not command.ended_at)
    # A character that has come only in part is left for the next passage.
    text, used = codecs.utf_8_decode(data, "replace", not may_go_on)
    return Passage(text, begins - offset, begins + used)


def keep_within_bounds(lab: Lab, session: Session, owner_id: str) -> None:
    """The oldest of a person's logs make room for the new."""
    theirs = (Command.owner_id == owner_id, Command.kept_log_bytes > 0)
    kept = session.exec(select(func.sum(Command.kept_log_bytes)).where(*theirs)).one() or 0
    if (excess := kept - lab.settings.runs.kept_size) <= 0:
        return
    ended = select(Command.id, Command.kept_log_bytes).where(col(Command.ended_at).is_not(None))
    going = []
    for key, size in session.exec(ended.where(*theirs).order_by(col(Command.ended_at))).all():
        if excess > 0:
            going.append(key)
            excess -= size
    session.exec(delete(LogPiece).where(col(LogPiece.command_id).in_(going)))
    session.exec(update(Command).where(col(Command.id).in_(going)).values(kept_log_bytes=0))


def _pieces(command: Command) -> Any:
    return select(LogPiece).where(LogPiece.command_id == command.id).order_by(col(LogPiece.begins))


def _append(session: Session, command: Command, begins: int, data: bytes, may_join: bool) -> None:
    small = (LogPiece.ends == begins, LogPiece.begins > begins - _SMALL_PIECE)
    if may_join and (last := session.exec(_pieces(command).where(*small)).first()):
        last.data, last.ends = last.data + data, begins + len(data)
    else:
        ends = begins + len(data)
        session.add(LogPiece(command_id=command.id, begins=begins, ends=ends, data=data))
