"""Completes a run after its last task, notifies its owner, and releases the runs that await it."""

from datetime import timedelta
from typing import Any

from sqlmodel import Session, col, delete, select, update

from backend.services.accounts.notifications import notify, when
from backend.services.core import Lab, topics
from backend.services.workloads.runs import records, summary
from backend.services.workloads.runs.records import IS_KEPT, IS_OPEN, IS_UNDISPATCHED, RunRecord
from backend.store.tables import (
    Ending,
    Environment,
    ImagePin,
    InputChunk,
    Machine,
    Person,
    Run,
    Start,
    Task,
)

_SUBJECTS = {
    Ending.SUCCEEDED: "has succeeded",
    Ending.FAILED: "has failed",
    Ending.OUT_OF_MEMORY: "ran out of memory",
    Ending.TIMED_OUT: "ran out of time",
}

_LONGER_THAN_A_RESTART = timedelta(minutes=10)


def end_undispatched(
    lab: Lab, session: Session, run: Run, ending: Ending, detail: str, *conditions: Any
) -> None:
    """End the tasks that have no environment yet. The caller then completes the run."""
    tasks = update(Task).where(col(Task.submission_id) == run.id, *IS_UNDISPATCHED)
    values = {"ending": ending, "detail": detail, "ended_at": lab.now()}
    session.exec(tasks.where(*conditions).values(**values))
    topics.announce(session, topics.environments(run.owner_id))


def complete_if_ended(lab: Lab, session: Session, run_id: int | None) -> None:
    """Also complete every run that is skipped because of this one, however long the chain."""
    due = [session.get_one(Run, run_id)]
    for run in due:
        tasks = select(Task).where(Task.submission_id == run.id)
        unended = tasks.where(IS_OPEN).limit(1)
        if run.ended_at or session.exec(unended).first():
            continue
        run.ended_at, run.obstacle, run.input_due_at = lab.now(), "", None
        if run.batch_job:  # Its variables may hold tokens.
            run.order = run.order.model_copy(update={"batch_job": ""})
        if run.input_bytes:
            session.exec(delete(InputChunk).where(col(InputChunk.submission_id) == run.id))
        session.exec(delete(ImagePin).where(col(ImagePin.submission_id) == run.id))
        record = records.of(session, run)
        _notify_owner(lab, session, record)
        topics.announce(session, topics.CAPACITY)
        awaiting = select(Run).where(Run.owner_id == run.owner_id)
        awaiting = awaiting.where(col(Run.ended_at).is_(None), Run.awaits > 0)
        for other in session.exec(awaiting).all():
            if record.id in (*other.after, *other.after_any):
                other.awaits -= 1
                if skip_if_failed(lab, session, other, record):
                    due.append(other)


def skip_if_failed(lab: Lab, session: Session, run: Run, awaited: RunRecord) -> bool:
    """Skip the run if it needed `awaited` to succeed. The caller then completes the run."""
    if run.batch_job and awaited.id in run.batch_job.after_failure:
        if has_succeeded := summary.ending_of(awaited.tasks) is Ending.SUCCEEDED:
            detail = f"It was skipped, since run {awaited.id} has succeeded."
            end_undispatched(lab, session, run, Ending.SKIPPED, detail)
        return has_succeeded
    if awaited.id not in run.after:
        return False
    if (ending := summary.ending_of(awaited.tasks)) is not Ending.SUCCEEDED:
        detail = f"It was skipped, since run {awaited.id} {_describe(ending)}."
        end_undispatched(lab, session, run, Ending.SKIPPED, detail)
    return ending is not Ending.SUCCEEDED


def _describe(ending: Ending) -> str:
    return _SUBJECTS.get(ending, f"was {ending}")


def _notify_owner(lab: Lab, session: Session, record: RunRecord) -> None:
    environments = select(Task.id, Environment.name).join(Environment).where(*IS_KEPT)
    kept = dict(session.exec(environments.where(Task.submission_id == record.run.id)).all())
    has_files = kept or any(task.archive_bytes for task in record.tasks)
    if record.run.is_watched and not has_files:
        return
    name = "" if record.run.name == "run" else f' ("{record.run.name}")'
    subject = f"Run {record.id}{name} {_describe(summary.ending_of(record.tasks))}"
    step = f"Its log: labyard runs logs {record.id}" if record.tasks[0].log_bytes else ""
    if record.is_an_array:
        step = f"To see them all: labyard runs show {record.id}"
    parts = (
        summary.describe_end(record),
        summary.describe_input(record),
        summary.describe_folder(record) if summary.used_another_folder(record) else "",
        summary.describe_missing_output(record),
        summary.describe_files(record, kept),
        step,
    )
    *earlier, last = [f"Run {record.id}{name}:", *filter(None, parts)]
    text = " ".join([*(part if part[-1] in ".:" else f"{part}." for part in earlier), last])
    notify(lab, session, record.owner, "run-ended", subject, text)


def warn_of_offline_machines(lab: Lab, session: Session) -> None:
    """Notify the owners of runs whose machine has stopped reporting. The runs do not end."""
    # While the portal was down, no machine could report.
    if lab.uptime.since > (since := lab.now() - _LONGER_THAN_A_RESTART):
        return
    rows = session.exec(
        select(Task.submission_id, Task.owner_id, Machine.name, Machine.seen_at)
        .join(Start, col(Start.environment_id) == Task.environment_id)
        .join(Machine, col(Machine.id) == Start.machine_id)
        .where(IS_OPEN, col(Task.submission_id).is_not(None))
        .where(col(Start.ended_at).is_(None), col(Start.is_held_back).is_(False))
        .where(col(Machine.seen_at) < since)
        .distinct()
    )
    for run_id, owner_id, machine, seen_at in rows.all():
        owner = session.get_one(Person, owner_id)
        text = (
            f'The machine of run {run_id}, "{machine}", has not reported since '
            f"{when(lab, owner, seen_at or since)}. The run may still be running, or be lost. It "
            "is not restarted elsewhere. You will be notified when it has ended."
        )
        subject = f"The machine of run {run_id} is not reporting"
        once = f"{run_id}:{machine}:{seen_at}"
        notify(lab, session, owner, "run-unheard", subject, text, once=once)
