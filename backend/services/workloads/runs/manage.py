"""Cancels runs, changes their priority, and deletes them on request or after their retention."""

from typing import Any

from sqlmodel import Session, and_, col, delete, or_, select

from backend.services.accounts.transactions import write_transaction
from backend.services.catalog.quota_rules import Quotas
from backend.services.core import Actor, Conflict, Invalid, Lab, audit, topics
from backend.services.fleet import allocations
from backend.services.scheduler import queue, stops
from backend.services.workloads.environments.lifecycle import NewPriority
from backend.services.workloads.runs import endings, records
from backend.services.workloads.runs.view import RunView, view_of
from backend.store.expressions import json_flag
from backend.store.tables import (
    Archive,
    Ending,
    Environment,
    LogChunk,
    QueueEntry,
    Run,
    Start,
    Task,
)

_MOST_IN_ONE_TICK = 20


def cancel(lab: Lab, actor: Actor, run_id: str) -> RunView:
    """The run's programs get SIGTERM, and then SIGKILL. A run that has ended does not change."""
    with write_transaction(lab, actor) as session:
        record = records.find(session, actor, run_id)
        detail = "It was cancelled" + (
            "." if record.owner.id == actor.id else f' by "{actor.name}".'
        )
        endings.stop_all(lab, session, record, Ending.CANCELLED, detail)
        audit.record(lab, session, actor, "run.cancel", record.full_name)
        return view_of(lab, session, actor, record)


def requeue(lab: Lab, actor: Actor, run_id: str) -> RunView:
    """Stop what runs, and start it again on the same disk, whatever its `retries`."""
    with write_transaction(lab, actor) as session:
        record = records.find(session, actor, run_id).must_be_owned_by(actor, "requeue")
        if not record.run.order.may_repeat:
            detail = f"Run {record.id} was submitted without retries, so it cannot be repeated."
            raise Conflict(detail, "no_retries")
        # A command may ask for this before its machine has reported that it has begun.
        by_environment = {task.environment_id: task for task in record.tasks if not task.ended_at}
        on_machines = col(Start.environment_id).in_(by_environment), ~col(Start.is_held_back)
        if not (running := allocations.present(session, *on_machines)):
            raise Conflict(f"Run {record.id} is not running.", "not_running")
        for allocation in running:
            by_environment[allocation.environment.id].is_requeued = True
            stops.stop(lab, session, allocation.environment, "It was requeued.")
        audit.record(lab, session, actor, "run.requeue", record.full_name)
        return view_of(lab, session, actor, record)


def prioritise(lab: Lab, actor: Actor, run_id: str, request: NewPriority) -> RunView:
    with write_transaction(lab, actor) as session:
        record = records.find(session, actor, run_id)
        if record.is_a_task:
            raise Invalid(
                f"A priority applies to a whole array. Give the array's ID, {record.run.id}."
            )
        environments = select(Task.environment_id).where(Task.submission_id == record.run.id)
        entries = select(QueueEntry).where(col(QueueEntry.environment_id).in_(environments))
        queued = session.exec(entries).all()
        if not queued and all(task.environment_id or task.ended_at for task in record.tasks):
            raise Conflict(f"Run {record.id} is not waiting for resources.", "not_queued")
        if not actor.is_admin:
            Quotas(lab, session).must_allow_priority(record.owner, request.priority)
        record.run.priority = request.priority
        for entry in queued:
            entry.priority = request.priority
        queue.take_turns(lab, session)
        topics.announce(session, topics.environments(record.owner.id))
        detail = f"To {request.priority}."
        audit.record(lab, session, actor, "run.priority", record.full_name, detail)
        return view_of(lab, session, actor, record)


def forget(lab: Lab, actor: Actor, run_id: str, with_files: bool = False) -> None:
    """Delete an ended run with its logs. An environment that the run has left is kept."""
    with write_transaction(lab, actor) as session:
        record = records.find(session, actor, run_id)
        if not actor.is_admin:
            record.must_be_owned_by(actor, "forget")
        if record.is_a_task:
            raise Invalid(
                "One task of an array cannot be deleted by itself. Give the array's ID, "
                f"{record.run.id}."
            )
        if not record.run.ended_at:
            raise Conflict(f"Run {record.id} has not ended. Cancel it first.", "still_running")
        if not with_files and any(task.archive_bytes for task in record.tasks):
            detail = f"Run {record.id} has left files, which would be deleted with it."
            raise Conflict(detail, "has_files")
        audit.record(lab, session, actor, "run.forget", record.full_name)
        topics.announce(session, topics.environments(record.owner.id))
        _delete_runs(session, [record.run.id])


def purge_old_runs(lab: Lab, session: Session) -> None:
    """A run that has left files is never purged."""
    oldest = lab.now() - lab.settings.runs.forget_after
    has_files = select(Task.id).outerjoin(Environment).where(Task.submission_id == Run.id)
    are_on_its_disk = and_(json_flag(Task.outcome, "files", "is_listed"), *records.IS_KEPT)
    has_files = has_files.where(or_(Task.archive_bytes > 0, are_on_its_disk))
    old = select(Run.id).where(col(Run.ended_at) < oldest, ~has_files.exists())
    if ids := list(session.exec(old.limit(_MOST_IN_ONE_TICK))):
        _delete_runs(session, ids)
    delete_tasks(session, col(Task.submission_id).is_(None), col(Task.ended_at) < oldest)


def _delete_runs(session: Session, ids: list[int | None]) -> None:
    delete_tasks(session, col(Task.submission_id).in_(ids))
    session.exec(delete(Run).where(col(Run.id).in_(ids)))


def delete_tasks(session: Session, *conditions: Any) -> None:
    ids = select(Task.id).where(*conditions)
    if session.exec(ids.limit(1)).first():
        session.exec(delete(LogChunk).where(col(LogChunk.command_id).in_(ids)))
        session.exec(delete(Archive).where(col(Archive.command_id).in_(ids)))
        session.exec(delete(Task).where(*conditions))
