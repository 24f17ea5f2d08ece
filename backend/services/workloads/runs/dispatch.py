"""Gives each task an environment when it is due. The scheduler then treats it like any other.

An array has only a few in the queue at a time, so that 500 tasks take no disks and no quota while
they wait.
"""

from typing import Any

from sqlalchemy import bindparam
from sqlmodel import Session, col, func, or_, select

from backend.protocol.quantities import from_seconds
from backend.services.accounts import account_status
from backend.services.accounts.notifications import notify
from backend.services.core import THE_PORTAL, Actor, Conflict, Lab, Problem, topics
from backend.services.fleet import attached_commands
from backend.services.scheduler.admission import place_or_queue
from backend.services.scheduler.placement_requests import request_for
from backend.services.workloads.environments import lifecycle
from backend.services.workloads.environments.records import is_name_taken
from backend.services.workloads.runs import completion
from backend.services.workloads.runs.records import IS_KEPT, IS_OPEN, IS_UNDISPATCHED
from backend.store.tables import Ending, Environment, Person, QueueEntry, Run, Task

_MOST_IN_THE_QUEUE = 4
_MOST_IN_ONE_TICK = 8
_NO_LIMIT = 2**31 - 1
_PER_OWNER_REFUSALS = ("over_quota", "queue_full")
"""These refusals apply to all of a person's runs, and go away as other runs end."""
_IS_DISPATCHED = (col(Task.environment_id).is_not(None), IS_OPEN)
_ONLY_ARRAYS_WAIT = select(
    ~select(QueueEntry.environment_id).exists()
    & select(Run.id)
    .where(col(Run.ended_at).is_(None), col(Run.awaits) == 0, col(Run.obstacle) == "")
    .where(or_(col(Run.not_before).is_(None), col(Run.not_before) <= bindparam("now")))
    .where(select(Task.id).where(Task.submission_id == Run.id, *IS_UNDISPATCHED).exists())
    .where(
        func.coalesce(Run.at_once, _NO_LIMIT)
        > select(func.count())
        .where(Task.submission_id == Run.id, *_IS_DISPATCHED)
        .scalar_subquery()
    )
    .exists()
)


def only_arrays_wait(lab: Lab, session: Session) -> bool:
    """Return whether an array has fewer tasks than it may run at once, and the queue is empty."""
    return bool(session.scalar(_ONLY_ARRAYS_WAIT, {"now": lab.now()}))


def begin(lab: Lab, session: Session, actor: Actor, run: Run) -> None:
    """Dispatch a run that was just submitted. Refuse it if waiting would not help."""
    refusal = _dispatch(lab, session, actor, run)
    if refusal and not _count(session, run, *_IS_DISPATCHED):
        has_others = _has_dispatched_tasks(session, actor.id)
        if not (run.queue and refusal.code in _PER_OWNER_REFUSALS and has_others):
            raise refusal
    run.obstacle = refusal.detail if refusal else ""


def dispatch_due(lab: Lab, session: Session) -> None:
    has_more = select(Task.id).where(Task.submission_id == Run.id, *IS_UNDISPATCHED)
    is_time = or_(col(Run.not_before).is_(None), col(Run.not_before) <= lab.now())
    rows = session.exec(
        select(Run, Person, is_time & (col(Run.awaits) == 0))
        .join(Person)
        .where(col(Run.ended_at).is_(None), has_more.exists())
        .order_by(col(Run.priority).desc(), col(Run.id))
    ).all()
    refusals: dict[tuple[str, int], Problem] = {}
    for run, owner, is_due in rows:
        if not account_status.is_active(lab, owner):
            _end_run(lab, session, run, Ending.CANCELLED, "Its owner may not use this lab.")
        elif is_due and not run.ended_at:
            actor = account_status.actor_of(lab, session, owner.id, THE_PORTAL.origin)
            key = owner.id, run.spec.disk_bytes
            refusal = refusals.get(key) or _dispatch(lab, session, actor, run)
            if refusal and refusal.code in _PER_OWNER_REFUSALS:
                refusals[key] = refusal
            if refusal and not isinstance(refusal, Conflict):
                detail = f"It did not start. {refusal.detail}"
                _end_run(lab, session, run, Ending.FAILED, detail)
            else:
                _record_refusal(lab, session, owner, run, refusal)


def _dispatch(lab: Lab, session: Session, actor: Actor, run: Run) -> Problem | None:
    """Return the refusal that blocks the next task, if any. The run's own limits are no refusal."""
    tasks = select(Task).where(Task.submission_id == run.id, *IS_UNDISPATCHED)
    queued = col(Task.environment_id).in_(select(QueueEntry.environment_id))
    kept = select(Task).join(Environment).where(Task.submission_id == run.id, *IS_KEPT)
    shares = [_share_of_its_disk(run, task) for task in session.exec(kept)]
    if sum(shares) >= lab.settings.runs.most_environments_kept:
        return Conflict(
            f"{len(shares)} of its tasks have left environments with files. It continues when you "
            "delete them. To avoid this, write to your lab home or a dataset.",
            "too_many_kept",
        )
    for task in session.exec(tasks.order_by(col(Task.index)).limit(_MOST_IN_ONE_TICK)).all():
        at_once = run.at_once
        if at_once and _count(session, run, *_IS_DISPATCHED) >= at_once:
            break
        if _count(session, run, queued) >= _MOST_IN_THE_QUEUE:
            break
        try:
            with session.begin_nested():
                _add_environment(lab, session, actor, run, task)
        except Problem as refusal:
            return refusal
        topics.announce(session, topics.CAPACITY, topics.environments(actor.id))
    return None


def _add_environment(lab: Lab, session: Session, actor: Actor, run: Run, task: Task) -> None:
    variables, name = {"LABYARD_RUN": str(run.id)}, f"{run.name}-{run.id}"
    variables["LABYARD_ATTEMPT"] = "1"
    if task.index is not None:
        count = _count(session, run)
        variables |= {"LABYARD_INDEX": str(task.index), "LABYARD_TASKS": str(count)}
        name += f"-{task.index}"
    if is_name_taken(session, actor.id, name):
        name = f"{run.name}-{task.id[:12]}"
    duration = from_seconds(run.duration_seconds)
    # The image's name was looked up at submission, and may stand for another image by now.
    without_image = run.spec.model_copy(update={"image": None})
    environment = lifecycle.add(lab, session, actor, name, without_image, duration)
    environment.spec = run.spec
    order = run.order
    order = order.model_copy(update={"variables": order.variables | variables})
    session.flush()
    limit = from_seconds(run.limit_seconds)
    attached_commands.attach(session, environment, order, limit, task)
    # Its priority was allowed when it was set, perhaps by an admin, and is not checked again.
    request = request_for(lab, session, [environment], duration)
    place_or_queue(lab, session, request, run.queue, run.priority, actor.zone)


def _share_of_its_disk(run: Run, task: Task) -> float:
    size = task.files.size_bytes if task.files else None
    return 1 if size is None else min(size / run.spec.disk_bytes, 1)


def _count(session: Session, run: Run, *conditions: Any) -> int:
    tasks = select(func.count()).select_from(Task).outerjoin(Environment)
    return session.exec(tasks.where(Task.submission_id == run.id, *conditions)).one()


def _has_dispatched_tasks(session: Session, owner_id: str) -> bool:
    tasks = select(Task.id).where(Task.owner_id == owner_id, *_IS_DISPATCHED)
    return session.exec(tasks.limit(1)).first() is not None


def _end_run(lab: Lab, session: Session, run: Run, ending: Ending, detail: str) -> None:
    completion.end_undispatched(lab, session, run, ending, detail)
    completion.complete_if_ended(lab, session, run.id)


def _record_refusal(
    lab: Lab, session: Session, owner: Person, run: Run, refusal: Problem | None
) -> None:
    if run.obstacle != (obstacle := refusal.detail if refusal else ""):
        run.obstacle = obstacle
        topics.announce(session, topics.environments(owner.id))
    if not refusal or refusal.code == "no_room":
        return
    # Notify the owner only if the run cannot continue without their help.
    if refusal.code not in _PER_OWNER_REFUSALS or not _has_dispatched_tasks(session, owner.id):
        subject = f"Run {run.id} is held up"
        notify(lab, session, owner, "run-held", subject, f"{subject}. {obstacle}", once=run.id)
