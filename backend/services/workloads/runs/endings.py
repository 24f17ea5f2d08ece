"""Ends tasks, records why they ended, and moves their environments to the trash."""

import signal
from contextlib import suppress
from datetime import timedelta

from sqlmodel import Session, col, select

from backend.protocol.commands import Outcome
from backend.protocol.messages import Observed, Wanted
from backend.protocol.quantities import show_duration, show_size
from backend.protocol.spec import Spec
from backend.services.accounts import account_status
from backend.services.core import THE_PORTAL, Lab, audit, topics
from backend.services.fleet import allocations, attached_commands
from backend.services.fleet.disk_copies import disk_of
from backend.services.scheduler import stops
from backend.services.scheduler.deletion import begin_deletion
from backend.services.workloads.runs import attempts, completion, logs
from backend.services.workloads.runs.records import IS_OPEN, RunRecord
from backend.store.tables import (
    Ending,
    Environment,
    Keep,
    Lease,
    Machine,
    Person,
    QueueEntry,
    Run,
    Start,
    Task,
)

_BY_A_SIGNAL = 128
_KILLED = _BY_A_SIGNAL + signal.SIGKILL
_HINTS = {126: "as when it may not be executed", 127: "as when its program is not found"}
_LEFT_PROGRAMS = (
    "Programs that it had started in the background were still running, and were ended. If they "
    "must finish, wait for them in the command."
)
_STOPPED = "Its environment was stopped or deleted."

_SET_BY_DASK = "LABYARD_DASK_ORDER"


def _exit_reason(
    task: Task, spec: Spec, start: Start, lease: Lease, survives_kills: bool
) -> tuple[Ending, str]:
    """`survives_kills` is for a command that replaces programs which are killed for memory."""
    outcome = task.outcome or Outcome()
    if outcome.exit_status is not None and not outcome.was_stopped:
        ending, detail = _reason_from_status(outcome.exit_status, outcome, spec, survives_kills)
        if name := outcome.missing_dataset:
            if ending is Ending.SUCCEEDED:
                ending, detail = Ending.FAILED, ""
            detail = (
                f'It looked for the dataset "{name}", which was not available on '
                f'"{task.machine}", so its results may be wrong. Run it again with --datasets '
                f"{name} to wait for a machine that has it. {detail}"
            )
        if outcome.left_programs:
            detail = f"{detail.strip()} {_LEFT_PROGRAMS}"
        return ending, f"{detail.strip()} {start.warning}"
    if task.ending is not Ending.OPEN:
        return task.ending, task.detail
    if start.wanted is Wanted.STOPPED:
        if attempts.was_displaced(start, lease):
            return Ending.DISPLACED, f"It was displaced. {start.stopped_for}"
        return Ending.CANCELLED, start.stopped_for or _STOPPED
    if start.observed is Observed.FAILED:
        return Ending.FAILED, f"It did not start. {start.detail}"
    return Ending.LOST, f'It was lost with its environment on "{task.machine}". {start.detail}'


def _reason_before_start(task: Task, start: Start | None) -> tuple[Ending, str]:
    if task.ending is not Ending.OPEN:
        return task.ending, task.detail
    if start and start.stopped_for:
        return Ending.FAILED, start.stopped_for
    return Ending.CANCELLED, _STOPPED


def _reason_from_status(
    status: int, outcome: Outcome, spec: Spec, survives_kills: bool
) -> tuple[Ending, str]:
    limit = f"needed more than its {show_size(spec.memory_bytes)} of memory"
    if outcome.killed_for_memory and status == _KILLED:
        return Ending.OUT_OF_MEMORY, f"It was killed, since it {limit}."
    killed = f" One of its programs was killed, since together they {limit}."
    also = killed if outcome.killed_for_memory else ""
    if status == 0 and outcome.killed_for_memory and not survives_kills:
        advice = "Run it again with more memory."
        return Ending.OUT_OF_MEMORY, f"Its results may be incomplete.{also} {advice}"
    if status == 0:
        return Ending.SUCCEEDED, f"It succeeded.{also}"
    hint = _HINTS.get(status)
    with suppress(ValueError):
        hint = f"as after {signal.Signals(status - _BY_A_SIGNAL).name}"
    sentence = f"It ended with status {status}{f', {hint}' if hint else ''}.{also}"
    return Ending.OUT_OF_MEMORY if outcome.killed_for_memory else Ending.FAILED, sentence


def end_with_start(lab: Lab, session: Session, start: Start, may_retry: bool = False) -> None:
    """End the task of a start that has just ended, if it has one, in the same transaction.

    `may_retry` says that the machine has reported the end, so the disk is there and not in use.
    """
    if task := attached_commands.of(session, start.environment_id):
        spec = session.get_one(Environment, start.environment_id).spec
        task.machine = session.get_one(Machine, start.machine_id).name
        lease = session.get_one(Lease, start.lease_id)
        # A lent environment's pilot outlives its killed jobs, and Dask replaces killed workers.
        is_dask = bool(task.order and _SET_BY_DASK in task.order.variables)
        survives_kills = not task.submission_id or is_dask
        ending, detail = _exit_reason(task, spec, start, lease, survives_kills)
        if may_retry and attempts.is_due(lab, session, task, start, ending):
            if not (obstacle := attempts.begin_next(lab, session, task, ending, detail)):
                return
            detail = f"{detail.strip()} {obstacle}"
        if task.outcome:
            attempts.keep_earlier_files(task)
        _end(lab, session, task, ending, detail)


def stop(lab: Lab, session: Session, task: Task, ending: Ending, detail: str) -> None:
    """Stop a task that has an environment. A running task ends when its machine reports that."""
    environment = session.get_one(Environment, task.environment_id)
    if task.ending is Ending.OPEN:
        task.ending, task.detail = ending, detail
    stops.stop(lab, session, environment, detail)
    if not allocations.of(session, environment):
        attempts.keep_earlier_files(task)
        _end(lab, session, task, task.ending, task.detail)


def stop_all(lab: Lab, session: Session, record: RunRecord, ending: Ending, detail: str) -> None:
    """Stop a run, an array or one task. Tasks that have already ended do not change."""
    only = [Task.index == record.tasks[0].index] if record.is_a_task else []
    completion.end_undispatched(lab, session, record.run, ending, detail, *only)
    for task in record.tasks:
        if not task.ended_at:
            stop(lab, session, task, ending, detail)
    completion.complete_if_ended(lab, session, record.run.id)


def end_overdue(lab: Lab, session: Session) -> None:
    late = select(Task).where(IS_OPEN, Task.ending == Ending.OPEN)
    for task in session.exec(late.where(col(Task.ends_by) <= lab.now())).all():
        limit = show_duration(timedelta(seconds=task.limit_seconds or 0))
        detail = f"It was stopped at its time limit of {limit}."
        stop(lab, session, task, Ending.TIMED_OUT, detail)
        name = session.get_one(Environment, task.environment_id).name
        subject = f"{session.get_one(Person, task.owner_id).name}/{name}"
        audit.record(lab, session, THE_PORTAL, "environment.stop", subject, detail)

    # These tasks' environments left the queue or lost their lease before any machine started them.
    present = select(Start.environment_id).where(col(Start.ended_at).is_(None))
    for task, start in session.exec(
        select(Task, Start)
        .join(Environment, col(Environment.id) == Task.environment_id)
        .outerjoin(Start, col(Start.id) == Environment.start_id)
        .where(IS_OPEN, col(Environment.id).not_in(present))
        .where(col(Environment.id).not_in(select(QueueEntry.environment_id)))
    ).all():
        attempts.keep_earlier_files(task)
        _end(lab, session, task, *_reason_before_start(task, start))


def _end(lab: Lab, session: Session, task: Task, ending: Ending, detail: str) -> None:
    task.ending, task.detail, task.ended_at = ending, detail.strip(), lab.now()
    task.order = None
    logs.remove_old_logs(lab, session, task)
    topics.announce(session, topics.environments(task.owner_id))
    if task.submission_id:
        _trash_environment(lab, session, task)
        completion.complete_if_ended(lab, session, task.submission_id)


def _trash_environment(lab: Lab, session: Session, task: Task) -> None:
    """Move an ended task's environment to the trash, unless it holds results."""
    environment = session.get_one(Environment, task.environment_id)
    if environment.delete_asked_at or environment.owner_id != task.owner_id:
        return
    owner = session.get_one(Person, task.owner_id)
    keep = session.get_one(Run, task.submission_id).keep
    # The task may have been stopped halfway, and a blocked owner cannot check what is left.
    if task.began_at and not account_status.is_active(lab, owner):
        keep = Keep.ENVIRONMENT
    if keep is Keep.NOTHING or not _is_worth_keeping(session, task, environment, keep):
        environment.is_run_disk = True
        # Output past the log's limit is only on the disk.
        has_output = bool(task.outcome and task.outcome.overflow)
        begin_deletion(lab, session, environment, purge=keep is Keep.NOTHING and not has_output)
        subject = f"{owner.name}/{environment.name}"
        audit.record(lab, session, THE_PORTAL, "environment.delete", subject, "Its run has ended.")


def _is_worth_keeping(session: Session, task: Task, environment: Environment, keep: Keep) -> bool:
    # Only the machine knows that a task never began. If it has not said so, the disk may hold work.
    if not disk_of(session, environment) or (task.outcome and not task.began_at):
        return False
    files = task.files
    return keep is Keep.ENVIRONMENT or not files or bool(files.count and not task.archive_bytes)
