"""Finds runs for those who may see them."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlmodel import Session, col, func, or_, select

from backend.protocol.names import folded
from backend.protocol.quantities import quoted
from backend.services.core import Actor, Forbidden, NotFound, paging
from backend.services.core.paging import Page, PageRequest
from backend.store.tables import Environment, Membership, Person, Run, Task

_ID = re.compile(r"([0-9]{1,15})(?:[._]([0-9]{1,9}))?")
_NAMED_TASK = re.compile(r"(.+)\.([0-9]{1,9})")

IS_OPEN = col(Task.ended_at).is_(None)
IS_UNDISPATCHED = (col(Task.environment_id).is_(None), IS_OPEN)
# For a task that is joined to its environment: it has ended, and has left that environment.
IS_KEPT: tuple[Any, ...] = (
    col(Task.ended_at).is_not(None),
    col(Environment.delete_asked_at).is_(None),
    Environment.owner_id == Task.owner_id,
)


@dataclass(frozen=True)
class RunRecord:
    """A run, an array, or one task of an array."""

    run: Run
    owner: Person
    tasks: Sequence[Task]
    is_a_task: bool = False
    trashed: Mapping[str, str] = field(default_factory=dict)
    """The names under which the tasks' disks are in the trash, by the task's id."""

    @property
    def id(self) -> str:
        return id_of(self.tasks[0]) if self.is_a_task else str(self.run.id)

    @property
    def is_an_array(self) -> bool:
        return bool(self.run.array) and not self.is_a_task

    @property
    def full_name(self) -> str:
        return f"{self.owner.name}/{self.id}"

    def must_be_owned_by(self, actor: Actor, doing: str) -> "RunRecord":
        """A command and its output are as private as the inside of its environment."""
        if self.owner.id != actor.id:
            raise Forbidden(f'Only "{self.owner.name}" may {doing} run {self.id}.')
        return self


def id_of(task: Task) -> str:
    return f"{task.submission_id}{'' if task.index is None else f'.{task.index}'}"


def of(session: Session, run: Run) -> RunRecord:
    return _with_tasks(session, [(run, session.get_one(Person, run.owner_id))])[0]


def find(session: Session, actor: Actor, typed: str) -> RunRecord:
    """Find a run by its id, or the actor's newest of that name. `.3` after either is a task."""
    run, owner, index = find_run(session, actor, typed)
    return _with_tasks(session, [(run, owner)], index)[0]


def find_run(session: Session, actor: Actor, typed: str) -> tuple[Run, Person, int | None]:
    """Also return the index if `typed` names a task. A hidden run looks like a missing one."""
    index, query = None, _visible(actor).order_by(col(Run.id).desc()).limit(1)
    if match := _ID.fullmatch(typed := folded(typed)):
        query = query.where(Run.id == int(match[1]))
    else:
        match = _NAMED_TASK.fullmatch(typed)
        named = (Run.owner_id == actor.id, Run.name == (match[1] if match else typed))
        newest = select(func.max(Run.id)).where(*named).correlate(None)
        query = query.where(Run.id == newest.scalar_subquery())
    if match and match[2]:
        index = int(match[2])
        query = query.join(Task, col(Task.submission_id) == Run.id)
        query = query.where(Task.index == index)
    if not (row := typed.isprintable() and session.exec(query).first()):
        raise NotFound(
            f"There is no run {quoted(typed)} that you can see. It may have been deleted."
        )
    return row[0], row[1], index


def visible(
    session: Session, actor: Actor, request: PageRequest, *conditions: Any
) -> Page[RunRecord]:
    """The newest run comes first."""
    query = _visible(actor).where(*conditions)
    page = paging.fetch(session, query, request, [col(Run.id).desc()])
    return page.with_items(_with_tasks(session, page.items))


def _visible(actor: Actor) -> Any:
    query = select(Run, Person).join(Person)
    if actor.is_admin:
        return query
    members = select(Membership.person_id).where(col(Membership.folded_name).in_(actor.manages))
    return query.where(or_(Person.id == actor.id, col(Person.id).in_(members)))


def _with_tasks(
    session: Session, rows: list[tuple[Run, Person]], index: int | None = None
) -> list[RunRecord]:
    ids = [run.id for run, _ in rows]
    query = select(Task).where(col(Task.submission_id).in_(ids))
    if index is not None:
        query = query.where(Task.index == index)
    tasks = defaultdict(list)
    for task in session.exec(query.order_by(col(Task.index))):
        tasks[task.submission_id].append(task)
    trashed = in_trash(session, ids, index)
    return [RunRecord(run, owner, tasks[run.id], index is not None, trashed) for run, owner in rows]


def in_trash(
    session: Session, ids: Collection[int | None], index: int | None = None
) -> dict[str, str]:
    """Return the names under which these runs' disks are in the trash, by the task's id."""
    query = select(Task.id, Environment.name).join(Environment)
    query = query.where(col(Task.submission_id).in_(ids), ~IS_OPEN)
    query = query.where(col(Environment.purge_at).is_not(None))
    query = query.where(Environment.owner_id == Task.owner_id)
    if index is not None:
        query = query.where(Task.index == index)
    return dict(session.exec(query).all())


def run_ids(session: Session, environment_ids: Collection[str]) -> dict[str, int]:
    """Return the ids of the runs that these environments were made for, by environment id."""
    query = select(Task.environment_id, Task.submission_id)
    rows = session.exec(query.where(col(Task.environment_id).in_(environment_ids)))
    return {environment_id: run_id for environment_id, run_id in rows if environment_id and run_id}
