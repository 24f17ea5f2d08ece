"""Checks and stores a new run."""

import re

from sqlmodel import Session, func, select

from backend.protocol.commands import CommandSpec
from backend.protocol.locations import is_within
from backend.protocol.quantities import quoted, seconds_of
from backend.protocol.spec import Spec
from backend.services.accounts.transactions import write_transaction
from backend.services.catalog import dataset_access, snapshot_records, specs, variables
from backend.services.catalog.quota_rules import Quotas
from backend.services.core import Actor, Conflict, Invalid, Lab, NotFound, audit, topics
from backend.services.core.idempotency import IdempotentRequest
from backend.services.core.spans import read_time
from backend.services.fleet import attached_commands, machine_cache
from backend.services.scheduler import planning, rejections
from backend.services.scheduler.placement_requests import request_for_spec
from backend.services.workloads.environments import cloning
from backend.services.workloads.runs import (
    batch_jobs,
    completion,
    dispatch,
    pinning,
    records,
    stdin,
    uploads,
)
from backend.services.workloads.runs.records import IS_OPEN, RunRecord
from backend.services.workloads.runs.request import NewRun, check_program, indices_of, split
from backend.services.workloads.runs.view import RunView, view_of
from backend.store.tables import Keep, Person, Run, Task

_PATH = re.compile(r"(?<![\w.~/-])/datasets/+([a-z0-9][a-z0-9._-]*)")

MOST_OF_ONE_PERSON = 5000


def _with_mentioned_datasets(
    lab: Lab, session: Session, actor: Actor, spec: Spec, order: CommandSpec, *script: str
) -> Spec:
    """Add the datasets that the command mentions, so that the run waits for a machine with them.

    The machine itself notices a dataset that only the run's code names (`attach_missing`).
    """
    datasets, folder = machine_cache.all_datasets(session), order.folder or ""
    readable = dataset_access.rights_of(lab, session, session.get_one(Person, actor.id), datasets)
    texts = [spec.entrypoint or "", *order.arguments, *order.variables.values(), folder]
    texts += dict(spec.variables).values()
    texts += script
    names = set(_PATH.findall(" ".join(texts)))
    names |= {dataset.name for dataset in datasets if is_within(folder, [dataset.location])}
    mentioned = tuple(sorted(names & readable.keys()))
    for name in mentioned if spec.datasets is not None else ():
        if name not in (spec.datasets or ()):
            detail = f'The run uses the dataset "{name}", which is not in datasets. Add it there.'
            raise Invalid(detail, field="datasets")
    return spec.model_copy(update={"mentioned_datasets": mentioned})


def submit(lab: Lab, actor: Actor, request: NewRun, key: str | None = None) -> RunView:
    attempt = IdempotentRequest(lab, actor, request, key)
    with write_transaction(lab, actor) as session:
        if earlier := attempt.earlier(session, RunView):
            return earlier
        indices = indices_of(request.array) if request.array else [None]
        run = _new_run(lab, session, actor, request)
        _must_be_allowed(lab, session, actor, run, len(indices))
        awaited = _set_dependencies(session, actor, run, request)
        session.add(run)
        session.flush()
        for index in indices:
            session.add(Task(owner_id=actor.id, submission_id=run.id, index=index))
        subject = f"{actor.name}/{run.id}"
        tasks = f"An array of {len(indices)}." if request.array else ""
        audit.record(lab, session, actor, "run.create", subject, tasks)
        if any(completion.skip_if_failed(lab, session, run, other) for other in awaited):
            completion.complete_if_ended(lab, session, run.id)
        elif not run.awaits and (run.not_before or lab.now()) <= lab.now():
            dispatch.begin(lab, session, actor, run)
        pinning.begin(lab, session, run)
        topics.announce(session, topics.CAPACITY, topics.environments(actor.id))
        record = records.find(session, actor, str(run.id))
        view = attempt.answered(session, view_of(lab, session, actor, record))
    pinning.wait_until_fixed(lab, run.id)
    return view


def _new_run(lab: Lab, session: Session, actor: Actor, request: NewRun) -> Run:
    array, at_once = split(request.array) if request.array else (None, None)
    if request.at_once and (at_once or not array):
        raise Invalid("at_once needs an array that does not end in %N.", field="at_once")
    submitter = request.slurm and batch_jobs.submitter_of(lab, session, actor, request.slurm)
    source = submitter.source if submitter else None
    if request.from_ is not None and not source:
        source = cloning.source_named(lab, session, actor, request.from_)
    spec, image = _spec_of(lab, session, actor, request, source)
    spec = variables.for_a_command(spec, request.variables, request.secrets, on_start="")
    attached_commands.must_be_a_container(spec)
    _must_name_a_program(spec.model_copy(update=image), request.command)
    order = attached_commands.order_of(
        lab,
        *request.command,
        variables=request.variables,
        folder=request.folder or request.usual_folder,
        folder_is_optional=not request.folder,
        stdin=request.stdin,
        looks_for_files=request.keep is Keep.FILES,
        may_repeat=request.retries > 0,
    )
    if request.upload is not None:
        upload = uploads.order_of(session, actor, request.upload, request.upload_folder)
        order = order.model_copy(update={"upload": upload})
    if submitter:
        spec, order = submitter.placed(spec), submitter.add_to(order, spec)
    job = request.slurm
    script = (job.script.decode(errors="replace"), *job.options.values()) if job else ()
    spec = _with_mentioned_datasets(lab, session, actor, spec, order, *script)
    zone, now = request.zone(actor.zone), lab.now()
    asked = request.duration or request.time_limit
    duration = asked or specs.duration_of(session, request)
    return Run(
        owner_id=actor.id,
        parent_start_id=actor.parent_start_id,
        name=request.name,
        spec=specs.with_names_looked_up(lab, session, actor, spec).model_copy(update=image),
        order=order,
        array=array,
        at_once=request.at_once or at_once,
        keep=request.keep,
        retries=request.retries,
        batch_job=submitter.stored() if submitter else None,
        is_watched=bool(request.slurm and not request.slurm.notifies),
        queue=request.queue,
        priority=request.priority,
        duration_seconds=seconds_of(duration),
        limit_seconds=seconds_of(request.time_limit),
        not_before=None if request.start is None else read_time("start", request.start, zone, now),
        input_due_at=stdin.next_chunk_due(lab) if request.stdin == "sent" else None,
        created_at=now,
    )


def _spec_of(
    lab: Lab, session: Session, actor: Actor, request: NewRun, source: cloning.Source | None
) -> tuple[Spec, dict[str, object]]:
    """Also return the image of a run from a snapshot, which must not be looked up by its name."""
    if not source:
        return specs.spec_of(lab, session, request), {}
    origin = snapshot_records.as_image(source.snapshot, session.get_one(Person, actor.id))
    spec = cloning.spec_of_run(lab, session, request, source)
    return spec, {"image": source.spec.image, "origin": origin}


def _must_name_a_program(spec: Spec, command: list[str]) -> None:
    """Only the machine knows whether an image has an ENTRYPOINT. The default image has none."""
    if spec.entrypoint or (spec.image and spec.entrypoint is None):
        return
    try:
        check_program(command)
    except ValueError as error:
        raise Invalid(f"command {error}.", field="command") from None


def _must_be_allowed(lab: Lab, session: Session, actor: Actor, run: Run, tasks: int) -> None:
    """Refuse now what would be refused later, while the user is still there to see it."""
    owner = session.get_one(Person, actor.id)
    count = select(func.count()).where(Task.owner_id == actor.id, IS_OPEN)
    unended = session.exec(count).one()
    if unended + tasks > MOST_OF_ONE_PERSON:
        detail = f"You can have at most {MOST_OF_ONE_PERSON} runs and tasks that have not ended."
        raise Conflict(detail, "queue_full")
    if run.priority > 0 and not actor.is_admin:
        Quotas(lab, session).must_allow_priority(owner, run.priority)
    request = request_for_spec(lab, session, owner, run.spec, None)
    rejections.must_ever_fit(planning.state(lab, session), request, actor.zone)


def _set_dependencies(session: Session, actor: Actor, run: Run, request: NewRun) -> list[RunRecord]:
    """Record which runs this one waits for, and return those that have already ended."""
    awaited = {
        field: {
            other.id: other
            for other in (_find_dependency(session, actor, field, typed) for typed in named)
        }
        for field, named in (("after", request.after), ("after_any", request.after_any))
    }
    run.after, run.after_any = list(awaited["after"]), list(awaited["after_any"])
    all_awaited = (awaited["after"] | awaited["after_any"]).values()
    run.awaits = sum(not other.run.ended_at for other in all_awaited)
    return [other for other in all_awaited if other.run.ended_at]


def _find_dependency(session: Session, actor: Actor, field: str, typed: str) -> RunRecord:
    try:
        record = records.find(session, actor, typed)
    except NotFound:
        record = None
    if not record or record.owner.id != actor.id:
        raise Invalid(f"{field} names {quoted(typed)}, and you have no such run.", field=field)
    if record.is_a_task:
        raise Invalid(f"{field} must name a whole array, and not one task.", field=field)
    return record
