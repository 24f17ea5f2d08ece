"""A run's standard input, which its owner sends in chunks and each task's machine fetches.

The command sees the end of its input only after the sender has marked the last chunk, so it never
mistakes a part of the input for all of it.
"""

from datetime import datetime, timedelta

from pydantic import BaseModel, Field
from sqlmodel import Session, col, func, select

from backend.protocol.commands import Binary, Input, Offset
from backend.protocol.quantities import KIB, show_size
from backend.services.accounts.transactions import write_transaction
from backend.services.core import Actor, Agent, Conflict, Invalid, Lab, Request
from backend.services.core.errors import TooLarge
from backend.services.fleet import attached_commands
from backend.services.workloads.runs import endings, records
from backend.services.workloads.runs.records import RunRecord
from backend.store.tables import Ending, InputChunk, Run, Start

# This is longer than the client waits for a portal that is down.
_LONGEST_SILENCE = timedelta(minutes=15)
_CHUNKS_READ = 8
_ADVICE = "Put the data in your lab home or a dataset, and read it from there."


class NewInput(Request):
    offset: Offset = 0
    """How many bytes were sent before. Sending a chunk again does no harm."""
    data: Binary = Field(default=b"", max_length=512 * KIB)
    """The data, in base64. While there is none, send an empty chunk at least every 15 minutes."""
    is_last: bool = False


class InputView(BaseModel):
    offset: int
    """How many bytes the portal has."""
    is_open: bool
    """False once the last chunk has arrived, or the run has ended."""


def next_chunk_due(lab: Lab) -> datetime:
    return lab.now() + _LONGEST_SILENCE


def add(lab: Lab, actor: Actor, run_id: str, chunk: NewInput) -> InputView:
    """Input that is too large fails the run."""
    with write_transaction(lab, actor) as session:
        record = _with_input(session, actor, run_id)
        run = record.run
        if not run.input_due_at:
            return InputView(offset=run.input_bytes, is_open=False)
        if chunk.offset > run.input_bytes:
            detail = f"offset must be at most {run.input_bytes}, the bytes received so far."
            raise Conflict(detail, "wrong_offset")
        data = chunk.data[run.input_bytes - chunk.offset :]
        if not (excess := data and _excess(lab, session, run, len(data))):
            if data:
                begins, ends = run.input_bytes, run.input_bytes + len(data)
                session.add(InputChunk(submission_id=run.id, begins=begins, ends=ends, data=data))
                run.input_bytes = ends
            run.input_due_at = None if chunk.is_last else next_chunk_due(lab)
            return InputView(offset=run.input_bytes, is_open=not chunk.is_last)
        _fail(lab, session, record, f"It was stopped, because {excess}. {_ADVICE}")
    raise TooLarge(f"Run {record.id} was stopped, because {excess}. {_ADVICE}")


def abandon(lab: Lab, actor: Actor, run_id: str) -> InputView:
    """A sender calls this when it exits before the end of the input."""
    with write_transaction(lab, actor) as session:
        record = _with_input(session, actor, run_id)
        if record.run.input_due_at:
            _abandon(lab, session, record)
        return InputView(offset=record.run.input_bytes, is_open=False)


def abandon_overdue(lab: Lab, session: Session) -> None:
    # No input could arrive while the portal was down.
    if lab.now() < lab.uptime.since + _LONGEST_SILENCE:
        return
    overdue = select(Run).where(col(Run.ended_at).is_(None))
    for run in session.exec(overdue.where(col(Run.input_due_at) <= lab.now())).all():
        _abandon(lab, session, records.of(session, run))


def fetch(lab: Lab, agent: Agent, start_id: str, offset: int) -> Input:
    with lab.database.read() as session:
        start = session.get(Start, start_id)
        task = attached_commands.on_machine(session, agent.machine_id, start)
        if not (task and task.submission_id):
            return Input()
        run = session.get_one(Run, task.submission_id)
        later = select(InputChunk).where(InputChunk.submission_id == run.id)
        later = later.where(InputChunk.ends > offset).order_by(col(InputChunk.begins))
        chunks = session.exec(later.limit(_CHUNKS_READ)).all()
        data = b"".join(chunk.data[max(offset - chunk.begins, 0) :] for chunk in chunks)
        is_whole = not run.input_due_at and task.ending is Ending.OPEN
        is_last = is_whole and offset + len(data) == run.input_bytes
        return Input(data=data, is_last=is_last, is_abandoned=run.input_is_abandoned)


def _with_input(session: Session, actor: Actor, run_id: str) -> RunRecord:
    record = records.find(session, actor, run_id).must_be_owned_by(actor, "send input to")
    if record.is_a_task:
        raise Invalid(
            f"All tasks of an array get the same input. Give the array's ID, {record.run.id}."
        )
    if record.run.order.stdin != "sent":
        detail = f'Run {record.id} takes no input. Submit it with "stdin": "sent" for that.'
        raise Conflict(detail, "takes_no_input")
    return record


def _excess(lab: Lab, session: Session, run: Run, more_bytes: int) -> str:
    """Describe the limit that `more_bytes` would exceed, or return ""."""
    limits = lab.settings.runs
    if run.input_bytes + more_bytes > limits.input_size:
        return f"its standard input is larger than the limit of {show_size(limits.input_size)}"
    stored = select(func.sum(Run.input_bytes)).where(col(Run.ended_at).is_(None))
    stored_bytes = session.exec(stored.where(Run.owner_id == run.owner_id)).one()
    if (stored_bytes or 0) + more_bytes > (most := max(limits.kept_size, limits.input_size)):
        return f"the input of all your unfinished runs is over the limit of {show_size(most)}"
    return ""


def _abandon(lab: Lab, session: Session, record: RunRecord) -> None:
    run = record.run
    # A pipe that was only inherited, as under cron, is no reason to stop a run. Its machine
    # fails it if it reads the input.
    if not run.input_bytes:
        run.input_due_at, run.input_is_abandoned = None, True
        return
    detail = (
        f"It was stopped, because its standard input broke off after "
        f"{show_size(run.input_bytes)}: the program that was sending it has ended."
    )
    _fail(lab, session, record, detail)


def _fail(lab: Lab, session: Session, record: RunRecord, detail: str) -> None:
    record.run.input_due_at = None
    endings.stop_all(lab, session, record, Ending.FAILED, detail)
