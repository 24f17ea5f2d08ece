"""A run, an array or a task as people see it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel
from sqlalchemy import Text, case, cast, func
from sqlmodel import Session, col, select

from backend.protocol.commands import FolderSource
from backend.protocol.times import show_time
from backend.services.catalog import specs
from backend.services.core import Actor, Lab, paging
from backend.services.core.paging import Page, PageRequest
from backend.services.workloads.environments import records as environments
from backend.services.workloads.environments import search
from backend.services.workloads.environments.view import detail_of, state_of
from backend.services.workloads.runs import records, summary
from backend.services.workloads.runs.records import RunRecord
from backend.store.tables import Environment, Keep, Machine, Run, Task

State = Literal[
    "waiting", "starting", "running", "stopping", "unknown",
    "succeeded", "failed", "out_of_memory", "timed_out", "cancelled", "displaced",
    "lost", "skipped",
]  # fmt: skip
# An array that has not ended is in the first of these that one of its tasks is in.
_OPEN_STATES = ("running", "starting", "unknown", "waiting", "stopping")
_COPIED_FIELDS = {
    "name",
    "keep",
    "priority",
    "after",
    "after_any",
    "image_id",
    "created_at",
    "retries",
}


class AttemptView(BaseModel):
    state: State
    detail: str
    exit_status: int | None
    machine: str | None
    began_at: datetime | None
    ended_at: datetime


class RunView(specs.SpecView):
    id: str
    """The run's ID, such as 12, or 12.3 for a task of an array."""
    name: str
    owner: str
    state: State
    detail: str
    """What it is doing, or how it has ended."""
    exit_status: int | None
    """The command's exit status, once it has ended. For an array, the highest."""
    command: list[str] | None
    """The program and its arguments. Only the owner sees it, `folder`, `variables` and `files`."""
    folder: str | None
    """Its working folder. Until `folder_source` is set, the one that was asked for."""
    folder_source: FolderSource | None
    """From `folder`, the upload, `usual_folder`, the image's WORKDIR, or a new empty folder. With
    `command`, the image's own ENTRYPOINT or CMD needed its WORKDIR."""
    folder_note: str
    """Which folder it used and why, in words."""
    variables: list[str]
    """The names of its variables."""
    image_id: str | None
    """The version of the image that it is pinned to."""
    keep: Keep
    """What is kept of its disk after it has ended."""
    files: str
    """What is kept of what it wrote on its own disk, and how to get at it."""
    has_files: bool
    """Some of that can be fetched, from `/runs/RUN/files/archive`."""
    files_bytes: int
    has_archive: bool
    """The files are small enough for `/runs/RUN/files` too."""
    retries: int
    """How many times it may be started again."""
    earlier_attempts: list[AttemptView]
    attempt_began_at: datetime | None
    """When the latest attempt began."""
    slurm: dict[str, str] | None
    """The options of a job that was submitted with sbatch. Only the owner sees them."""
    environment: str | None
    """The name of its environment, while it has one."""
    machine: str | None
    log_bytes: int
    """All that it has written, which may be more than is kept."""
    missing_output: str
    """Why its log is not whole, and where the rest is. Empty if the log is whole."""
    array: str | None
    """For an array, the numbers of its tasks, such as 0-99."""
    at_once: int | None
    """For an array, the maximum number of tasks that run at the same time."""
    tasks: dict[str, int] | None
    """For an array, the number of tasks in each state."""
    priority: int
    start: datetime | None
    """It does not ask for resources before this time."""
    after: list[str]
    """The runs that must succeed first."""
    after_any: list[str]
    """The runs that must end first, whether they succeed or fail."""
    time_limit_seconds: int | None
    """It is stopped after this long."""
    created_at: datetime
    began_at: datetime | None
    ended_at: datetime | None


def show(lab: Lab, actor: Actor, run_id: str) -> RunView:
    with lab.database.read() as session:
        return view_of(lab, session, actor, records.find(session, actor, run_id))


def tasks(lab: Lab, actor: Actor, run_id: str, request: PageRequest) -> Page[RunView]:
    """List the tasks of an array. A run that is no array is its own only task."""
    with lab.database.read() as session:
        run, owner, index = records.find_run(session, actor, run_id)
        query = select(Task).where(Task.submission_id == run.id)
        if index is not None:
            query = query.where(Task.index == index)
        places = _task_search(lab) if request.search else []
        page = paging.fetch(session, query, request, [func.coalesce(Task.index, 0)], places)
        trashed, is_a_task = records.in_trash(session, [run.id]), bool(run.array)
        runs = [RunRecord(run, owner, [task], is_a_task, trashed) for task in page]
        return page.with_items(_views(lab, session, actor, runs))


def _task_search(lab: Lab) -> list[Any]:
    """Tasks are searched by id, state and machine, as `_Viewer` shows them."""

    def of_environment(expression: Any) -> Any:
        query = environments.joined().with_only_columns(expression).order_by(None)
        query = query.where(Environment.id == Task.environment_id)
        query = query.where(Environment.owner_id == Task.owner_id)
        return query.where(col(Environment.delete_asked_at).is_(None)).scalar_subquery()

    state = case(
        (col(Task.ended_at).is_not(None), cast(Task.ending, Text)),
        (col(Task.environment_id).is_(None), "waiting"),
        else_=case(
            {word: word for word in _OPEN_STATES},
            value=of_environment(search.state(lab)),
            else_="stopping",
        ),
    )
    task_id = cast(Task.submission_id, Text) + "." + cast(Task.index, Text)
    return [task_id, state, func.coalesce(Task.machine, of_environment(Machine.name))]


def listing(
    lab: Lab,
    actor: Actor,
    request: PageRequest,
    owner: str | None = None,
    everyone: bool = False,
    ended: bool | None = None,
    since: datetime | None = None,
) -> Page[RunView]:
    """List runs, the newest first. An array counts as one run."""
    conditions = environments.listed(lab, actor, owner, everyone)
    if ended is not None:
        at = col(Run.ended_at)
        conditions.append(at.is_not(None) if ended else at.is_(None))
    if since:
        conditions.append(col(Run.ended_at).is_(None) | (col(Run.ended_at) >= since))
    with lab.database.read() as session:
        page = records.visible(session, actor, request, *conditions)
        return page.with_items(_views(lab, session, actor, page.items))


def view_of(lab: Lab, session: Session, actor: Actor, record: RunRecord) -> RunView:
    return _views(lab, session, actor, [record])[0]


def _views(lab: Lab, session: Session, actor: Actor, runs: Sequence[RunRecord]) -> list[RunView]:
    run_ids = {record.run.id for record in runs}
    ids = select(Task.environment_id).where(col(Task.submission_id).in_(run_ids))
    if runs and runs[0].is_a_task:
        ids = ids.where(col(Task.id).in_([record.tasks[0].id for record in runs]))
    present = environments.visible(lab, session, actor, col(Environment.id).in_(ids))
    viewer = _Viewer(lab, actor, {env_record.environment.id: env_record for env_record in present})
    return list(map(viewer.view, runs))


@dataclass(frozen=True)
class _Viewer:
    lab: Lab
    actor: Actor
    present: dict[str, environments.Record]

    def view(self, record: RunRecord) -> RunView:
        run, tasks, first = record.run, record.tasks, record.tasks[0]
        is_own, order = record.owner.id == self.actor.id, run.order
        states = [self._state(task) for task in tasks]
        ends = [task.ended_at for task in tasks if task.ended_at]
        has_ended = len(ends) == len(tasks)
        outcomes = [task.outcome for task in tasks if task.outcome and has_ended]
        statuses = [outcome.exit_status for outcome in outcomes if outcome.exit_status is not None]
        beginnings = [task.began_at for task in tasks if task.began_at]
        env_record = None if record.is_an_array else self._environment(first)
        ended = {task.id: self._environment(task) for task in tasks if task.ended_at}
        kept = {key: env_record.name for key, env_record in ended.items() if env_record}
        fetched = [task for task in tasks if summary.can_be_fetched(task, task.id in kept)]
        folder = summary.working_folder(record) if is_own else None
        if has_ended:
            state = summary.ending_of(tasks).value
            detail = f"{summary.describe_end(record)} {summary.describe_input(record)}".strip()
        else:
            state = next(word for word in _OPEN_STATES if word in states)
            detail = self._describe_progress(record, states)
            if first.attempts and not record.is_an_array:
                detail = f"{detail} This is attempt {first.attempt}.".strip()
        return RunView.model_validate(
            dict(specs.view_of(run.spec))
            | run.model_dump(include=_COPIED_FIELDS)
            | {
                "id": record.id,
                "owner": record.owner.name,
                "state": state,
                "detail": detail,
                "exit_status": max(statuses, default=None),
                "command": order.arguments if is_own else None,
                "folder": folder.path if folder else order.folder if is_own else None,
                "folder_source": folder and folder.source,
                "folder_note": summary.describe_folder(record) if is_own else "",
                "missing_output": summary.describe_missing_output(record) if is_own else "",
                "variables": sorted(order.variables) if is_own else [],
                "files": summary.describe_files(record, kept) if is_own else "",
                "has_files": bool(fetched),
                "files_bytes": sum(task.files.size_bytes or 0 for task in fetched if task.files),
                "earlier_attempts": [
                    attempt.model_dump() | {"state": attempt.ending.value}
                    for attempt in (() if record.is_an_array else first.earlier_attempts)
                ],
                "attempt_began_at": None if record.is_an_array else first.attempt_began_at,
                "slurm": run.batch_job.options if run.batch_job and is_own else None,
                "has_archive": any(task.archive_bytes for task in tasks),
                "environment": env_record and env_record.environment.name,
                "machine": None if record.is_an_array else self._machine(first),
                "log_bytes": sum(task.log_bytes for task in tasks),
                "array": run.array if record.is_an_array else None,
                "at_once": run.at_once if record.is_an_array else None,
                "tasks": Counter(states) if record.is_an_array else None,
                "start": run.not_before,
                "time_limit_seconds": run.limit_seconds,
                "began_at": min(beginnings, default=None),
                "ended_at": max(ends) if has_ended else None,
            }
        )

    def _environment(self, task: Task) -> environments.Record | None:
        env_record = self.present.get(task.environment_id or "")
        if not env_record or env_record.environment.delete_asked_at:
            return None
        return env_record if env_record.owner.id == task.owner_id else None

    def _machine(self, task: Task) -> str | None:
        env_record = self._environment(task)
        machine = env_record and env_record.machine
        return task.machine or (machine.name if machine else None)

    def _state(self, task: Task) -> str:
        if task.ended_at:
            return task.ending.value
        if not task.environment_id:
            return "waiting"
        env_record = self._environment(task)
        state = state_of(self.lab, env_record) if env_record else "stopping"
        return state if state in _OPEN_STATES else "stopping"

    def _describe_progress(self, record: RunRecord, states: list[str]) -> str:
        first = record.tasks[0]
        if record.is_an_array:
            counts = f"Of its tasks: {summary.describe_counts(states)}."
            return f"{counts} {self._describe_wait(record.run)}".strip()
        if not first.environment_id:
            return self._describe_wait(record.run) or "It is waiting for its turn."
        env_record = self._environment(first)
        if not env_record or not (env_record.allocation or env_record.entry):
            return ""
        if env_record.allocation and (stop_at := env_record.allocation.lease.stop_at):
            at = show_time(stop_at, self.actor.zone)
            if states == ["running"]:
                return f"Its resources are needed, so it will be stopped on {at}."
        return detail_of(self.lab, self.actor, env_record)

    def _describe_wait(self, run: Run) -> str:
        if run.awaits:
            awaited = dict.fromkeys([*run.after, *run.after_any])
            return f"It comes after {'runs' if len(awaited) > 1 else 'run'} {', '.join(awaited)}."
        if run.not_before and run.not_before > self.lab.now():
            at = show_time(run.not_before, self.actor.zone)
            return f"It will ask for resources on {at}."
        return run.obstacle
